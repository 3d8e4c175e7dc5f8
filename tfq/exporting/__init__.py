"""From a policy to a verified, published model."""
