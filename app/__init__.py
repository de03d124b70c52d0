"""The HTTP process and the command line. Nothing here imports torch."""
