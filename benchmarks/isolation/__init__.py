"""Checks that one key's requests cannot hurt another's."""
