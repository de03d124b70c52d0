"""Castwell makes a language model answer in a JSON Schema, a regex or a grammar."""
