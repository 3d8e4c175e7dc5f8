"""The sum tree and the replay buffer, in NumPy alone."""
