# By environment id. `atari` is for every other game. An absent key keeps its default.
HalfCheetah-v5:
  steps: 1_000_000
  eval_freq: 200_000
  eval_episodes: 3
  net_arch: [128, 128]
  activation: relu
  ortho_init: false
  log_std_init: -1.5
  gamma: 0.98
  gae_lambda: 0.92
  learning_rate: lin_5e-4
atari: &atari
  n_epochs: 4
  clip_range: lin_0.1
  ent_coef: 0.01
  learning_rate: lin_2.5e-4
PongNoFrameskip-v4: &pong
  <<: *atari
  steps: 400_000
  eval_freq: 80_000
  encoder: tiny
  n_epochs: 3
  clip_range: 0.2
  learning_rate: lin_1e-3
ALE/Pong-v5: *pong
