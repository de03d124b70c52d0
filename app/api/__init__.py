"""The API's JSON bodies, and their translation to and from the core. It needs no HTTP server."""
