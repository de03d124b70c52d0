"""The front end: the command line, HTTP, file jobs and the core. Nothing here imports torch."""
