"""Loading a model from disk or a server, and serving it."""
