"""Turns a prompt's images into embeddings, with transformers' processors and vision encoders.

1. `processor.py` cuts an image into pieces, and gives the text that stands for it in a prompt.
2. `tower.py` runs the vision encoder on one piece, with `cpu_tuning.py` on a CPU.
3. `encoder.py` does both off the step loop, and keeps the results.

`turns.py` shares a CPU's cores with the step loop.
`families.py` has all that differs between models.
"""
