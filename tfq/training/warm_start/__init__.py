"""Starting a run from an earlier run, an export or a rule."""
