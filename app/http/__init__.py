"""Litestar routes. They translate between HTTP and the core, and decide nothing about answers."""
