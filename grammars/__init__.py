"""Turns a constraint into something that decoding can follow. Knows a vocabulary, but no model and no HTTP."""
