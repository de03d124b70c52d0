"""Takes a request and yields events. It knows nothing of HTTP or of the command line."""
