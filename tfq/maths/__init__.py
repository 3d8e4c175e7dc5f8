"""Pure functions and small value types: distributions, returns, losses and optimizer steps."""
