# What `tfq tune` searches without --space, in the form of a space file.
dqn:
  learning_rate: &rate {low: 1e-4, high: 5e-3, log: true, linear: true}
  gamma: &gamma [0.95, 0.98, 0.99, 0.995, 0.999]
  net_arch: &widths [[64, 64], [128, 128], [256, 256]]
  layer_norm: [false, true]
  batch_size: [32, 64, 128, 256]
  n_steps: [1, 3, 5, 10]
  target_update_interval: {low: 50, high: 5000, log: true}
  exploration_fraction: {low: 0.02, high: 0.5, log: true}
  exploration_final_eps: {low: 0.01, high: 0.2, log: true}

a2c:
  learning_rate: *rate
  gamma: *gamma
  net_arch: *widths
  n_steps: [5, 8, 16, 32, 64]
  gae_lambda: [0.8, 0.9, 0.95, 1.0]
  ent_coef: {low: 1e-5, high: 0.05, log: true}
  normalize_advantage: [false, true]

ppo:
  learning_rate: *rate
  gamma: *gamma
  net_arch: *widths
  n_steps: [32, 64, 128, 256, 512]
  gae_lambda: [0.8, 0.9, 0.95, 0.98]
  ent_coef: {low: 1e-5, high: 0.05, log: true}
  batch_size: [64, 128, 256]
  n_epochs: [4, 10, 20]
  clip_range: [0.1, 0.2, 0.3]

sac: &continuous
  learning_rate: *rate
  gamma: *gamma
  net_arch: *widths
  batch_size: [64, 128, 256]
  n_steps: [1, 3, 5]
  tau: {low: 0.002, high: 0.05, log: true}

td3:
  <<: *continuous
  noise_type: [normal, ornstein-uhlenbeck]
  noise_std: {low: 0.03, high: 0.6, log: true}
