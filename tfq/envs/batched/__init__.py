"""Gymnasium vector environments, which step many copies in one call."""
