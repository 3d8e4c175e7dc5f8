# By environment id. An absent key keeps its default.
Pendulum-v1:
  steps: 20_000
  learning_rate: lin_2e-3
  batch_size: 128
  tau: 0.02
  gamma: 0.98
