"""Reading the settings files of RL Baselines3 Zoo."""
