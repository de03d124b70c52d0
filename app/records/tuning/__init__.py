"""`castwell tune`: has an adapter fitted, and then measures and calibrates it by serving it."""
