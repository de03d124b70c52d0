"""A labelled file: texts with their right records. A job's output is one too."""
