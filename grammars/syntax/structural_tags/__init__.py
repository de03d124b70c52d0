"""xgrammar's structural tags, which vLLM takes: free text, tags and JSON, described in JSON.

`formats` reads them, and `translation` makes rules of them, with those of `free_text`.
"""
