"""Turns a constraint into something that decoding can follow. It knows no model and no HTTP."""
