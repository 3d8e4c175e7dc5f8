"""What makes TensorFlow start quietly and run fast. Nothing here changes what is learned."""
