"""Keeping copies of the user's environment apart, and alike in every process."""
