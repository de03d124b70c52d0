"""Parsers from the notations that callers write to the expressions of `automata.expr`."""
