"""Keras encoders and heads, distributions, the policy network and optimizers."""
