"""Observation and action spaces as tfq sees them, and the layout of experience."""
