"""One run: its loop, where its experience comes from, and its callbacks."""
