# By environment id. `atari` is for every other game. An absent key keeps its default.
atari: &atari
  learning_rate: 2.5e-4
  adam_epsilon: 1e-6
  batch_size: 32
  train_freq: 1
  gradient_steps: 2
  learning_starts: 10_000
  target_update_interval: 2_000
  exploration_fraction: 0.1
  exploration_final_eps: 0.01
PongNoFrameskip-v4: &pong
  <<: *atari
  steps: 340_000
  # One core plays and one learns. On two cores, more threads only get in each other's way.
  threads: 1
  vec_env: sync
  encoder: tiny
  double: false
  n_steps: 10
  per_alpha: 0.5
  learning_rate: lin_1e-3
  batch_size: 48
  gradient_steps: 1
  buffer_size: 50_000
  learning_starts: 5_000
  target_update_interval: 500
  exploration_fraction: 0.05
ALE/Pong-v5:
  <<: *pong
  # Sticky actions make the game much slower to learn.
  steps: 1_000_000
  eval_freq: 100_000
