"""Compiles a JSON Schema to a graph, and follows a JSON text through that graph.

The pipeline, which `form.py` runs:

1. `document.py` reads the schema, and `references.py` numbers its subschemas and links them.
2. `rewrite.py` turns a subschema into *alternatives*, each of one JSON type and free of logical
   keywords. What they cannot express stays on them as *checks*, for a validator.
3. The graph has a *node* for each different value. `build.py` gives a node a *variant* for each of
   its alternatives, and `shortest.py` finds a text for each variant, or drops it. `lazy.py` runs
   steps 2 and 3 for a node when it is first needed.
4. `cursor.py` follows a text through the graph, with a *frame* for each open array or object.
   `sketch.py` writes the graph as a looser grammar for the engines.

To add a keyword:

1. In `dialects.py`, list it if only some dialects have it, or if it holds subschemas.
2. If it restricts one type of value, read it in `keywords.py`. If it combines subschemas, give it
   a case in `Rewriter._apply`. A keyword that jsonschema-rs knows can simply be made a check, in
   `keywords._needs_check`. A new `format` needs only its regex in `formats.py`.
3. To enforce it at each byte where no field can express it yet, add a field to the set in
   `numbers.py`, `strings.py` or `value_sets.py`, and handle it in `value_sets.intersect` and in
   `negation.py`. Then enforce it: for a scalar in the set's `__contains__` and its reader, and for
   an array or object in its variant in `graph.py`, which `build.py` fills in.
4. Add it to tests/grammars/samples.py, so that the property tests hold it against jsonschema-rs.
"""
