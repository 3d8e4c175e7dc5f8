"""Collecting experience on a Ray cluster."""
