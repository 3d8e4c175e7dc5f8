# The recurrent row of the scores table.
steps: 100_000
recurrent: lstm
net_arch: [64]
activation: relu
n_steps: 32
gamma: 0.98
gae_lambda: 0.8
clip_range: lin_0.2
