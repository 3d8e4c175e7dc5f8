"""Several copies of an environment behind one step."""
