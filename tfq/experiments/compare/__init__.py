"""Comparing groups of runs on the same fresh episodes."""
