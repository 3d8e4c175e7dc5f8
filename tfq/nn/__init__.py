"""Keras encoders and heads, distributions, the policy, optimizers, and compiling."""
