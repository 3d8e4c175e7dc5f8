"""What runs a policy: a file in its runtime, or a server."""
