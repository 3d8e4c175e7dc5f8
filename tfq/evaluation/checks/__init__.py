"""What `tfq check` looks for in an environment or a table."""
