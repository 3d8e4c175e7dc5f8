"""The loop, where its experience comes from, and what listens to it."""
