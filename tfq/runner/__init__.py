"""The training loop and all around it: the run folder, checkpoints, summaries and evaluation."""
