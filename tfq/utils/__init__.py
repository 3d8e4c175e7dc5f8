"""Errors, files, seeds and processes. Nothing here knows of reinforcement learning."""
