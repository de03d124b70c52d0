"""Castwell from Python: one client, over HTTP or over a core in the same process."""
