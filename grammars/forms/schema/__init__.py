"""JSON Schema: read it, rewrite it to plain shapes, and follow a JSON text through them."""
