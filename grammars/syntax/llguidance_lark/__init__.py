"""llguidance's dialect of Lark, which OpenAI's custom tools and vLLM take.

It adds to Lark's syntax, and its terminals match differently: each goes on for as long as its
pattern can, or if it is lazy ends at its first match.

1. `tokens` and `parser` read the source into the trees of `nodes`.
2. `patterns` gives each terminal a regular expression.
3. `translation` gives each rule an expression over terminals, and `bnf` flattens those.
4. `syntax/terminals/contexts.py` makes a plain grammar of that, as it does for Lark itself.
"""
