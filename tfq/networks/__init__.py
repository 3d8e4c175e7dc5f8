"""Keras encoders, cores and heads."""
