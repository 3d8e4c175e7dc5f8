# By environment id. `atari` is for every other game. An absent key keeps its default.
# DQN's policy comes and goes, so it needs many looks. Here, steps are cheap beside updates, which leaves time for them.
CartPole-v1:
  steps: 50_000
  eval_share: 0.35
  eval_episodes: 5
  layer_norm: true
Acrobot-v1:
  eval_share: 0.35
  eval_episodes: 20
  normalize: false
  net_arch: [128, 128, 128]
  gamma: 0.98
  learning_rate: lin_1.5e-3
  buffer_size: 30_000
  exploration_fraction: 0.1
MountainCar-v0:
  eval_share: 0.25
  eval_episodes: 20
  steps: 120_000
  net_arch: [64, 64]
  gamma: 0.98
  n_steps: 5
  learning_rate: lin_4e-3
  target_update_interval: 200
  buffer_size: 20_000
  learning_starts: 4_000
  warmup_repeat_prob: 0.5
LunarLander-v3:
  eval_share: 0.3
  eval_episodes: 5
  gamma: 0.995
  n_steps: 5
  learning_rate: lin_2e-3
  target_update_interval: 100
  buffer_size: 50_000
  exploration_fraction: 0.12
  exploration_final_eps: 0.1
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
