"""Models of a log that are fitted in closed form, with NumPy alone."""
