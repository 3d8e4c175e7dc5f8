"""Off-policy evaluation: a policy's return, estimated from the log of another."""
