"""Pure functions: returns, errors and objectives."""
