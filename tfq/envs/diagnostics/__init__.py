"""Finding what in an environment would spoil a run."""
