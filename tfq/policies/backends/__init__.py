"""What makes a policy's decisions: a rule, random play, a constant, the network in training, a file or a server."""
