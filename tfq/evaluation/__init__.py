"""Scoring a policy by playing or from a log, and the release gate."""
