"""Lark's terminals, which Python's `re` matches in the midst of the whole text."""
