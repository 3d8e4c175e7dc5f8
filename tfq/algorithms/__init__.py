"""A folder for each algorithm, the registry that finds them, and the parts that they share."""
