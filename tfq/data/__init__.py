"""What is remembered of experience: replay, rollouts and running statistics. Nothing here imports TensorFlow."""
