"""Many runs: groups of seeds, comparison, plots, tuning, and the pools of workers that they run in."""
