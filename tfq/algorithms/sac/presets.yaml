# By environment id. An absent key keeps its default.
MountainCarContinuous-v0:
  net_arch: [64, 64]
  # With the usual 0.9999, the policy reaches the goal and then stops going there.
  gamma: 0.995
  n_steps: 5
  train_freq: 32
  gradient_steps: 16
  batch_size: 256
  learning_rate: 1e-3
  tau: 0.005
  ent_coef: 0.01
  normalize_reward: false
  learning_starts: 10_000
  warmup_repeat_prob: 0.5
  warmup_repeat_steps: 30
  noise_type: ornstein-uhlenbeck
  noise_std: 0.5
  noise_std_final: 0
