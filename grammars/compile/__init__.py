"""Compiles constraints in sandbox processes, and caches the results."""
