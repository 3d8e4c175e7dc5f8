"""The automatic choice: a few candidates share the time, and the best becomes the run."""
