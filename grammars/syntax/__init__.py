"""Parsers from the notations that callers write to `grammars.expr`."""
