"""Parsed constraints, each with the cursor that follows a text through it."""
