"""A surrogate is a rule that is small enough to read, and imitates a policy: a tree, or a linear law."""
