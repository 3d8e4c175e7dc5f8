"""A policy's return, estimated from the log of another."""
