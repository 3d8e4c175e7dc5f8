"""Knowing a policy's training rows again in another log, since it does too well on those."""
