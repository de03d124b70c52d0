"""Steers one text through its constraint, token by token."""
