"""What goes on around the loop: evaluation, logging and checkpoints."""
