"""Playing episodes, and pictures of the results."""
