"""Exporting a policy, loading it from disk or a server, and serving it."""
