"""What every layer speaks of: specs, rollouts, seeds, errors and files."""
