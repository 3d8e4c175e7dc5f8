"""What is kept of experience: replay buffers, rollouts and running statistics. Nothing here imports TensorFlow."""
