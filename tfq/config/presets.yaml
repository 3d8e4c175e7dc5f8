# By algorithm, then by environment id. `atari` is for every other game. An absent key keeps the algorithm's default.
dqn:
  CartPole-v1:
    steps: 50_000
    layer_norm: true
    eval_freq: 5_000
    eval_episodes: 20
  Acrobot-v1:
    eval_freq: 10_000
    eval_episodes: 40
    normalize: false
    net_arch: [128, 128, 128]
    gamma: 0.98
    learning_rate: lin_1.5e-3
    buffer_size: 30_000
    exploration_fraction: 0.1
  MountainCar-v0:
    steps: 120_000
    eval_freq: 8_000
    eval_episodes: 30
    net_arch: [64, 64]
    gamma: 0.98
    n_steps: 5
    learning_rate: lin_4e-3
    target_update_interval: 200
    buffer_size: 20_000
    learning_starts: 4_000
    warmup_repeat_prob: 0.5
  LunarLander-v3:
    gamma: 0.995
    n_steps: 5
    learning_rate: lin_2e-3
    target_update_interval: 100
    buffer_size: 50_000
    exploration_fraction: 0.12
    exploration_final_eps: 0.1
  atari: &dqn_atari
    <<: &atari
      atari: true
      frame_stack: 4
      clip_rewards: true
      terminal_on_life_loss: true
      normalize: false
      normalize_pixels: true
      net_arch: []
      steps: 1_000_000
      n_envs: 8
      eval_episodes: 4
    learning_rate: 2.5e-4
    adam_epsilon: 1e-6
    batch_size: 32
    train_freq: 1
    gradient_steps: 2
    learning_starts: 10_000
    target_update_interval: 2_000
    exploration_fraction: 0.1
    exploration_final_eps: 0.01
  PongNoFrameskip-v4: &dqn_pong
    <<: *dqn_atari
    steps: 360_000
    eval_freq: 30_000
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
    <<: *dqn_pong
    # Sticky actions make the game much slower to learn.
    steps: 1_000_000

a2c:
  CartPole-v1:
    steps: 500_000
    eval_freq: 50_000
  Acrobot-v1:
    steps: 500_000
  atari:
    <<: *atari
    ent_coef: 0.01
    learning_rate: 7e-4

ppo:
  CartPole-v1:
    steps: 100_000
    eval_freq: 10_000
    eval_episodes: 20
    n_steps: 32
    n_epochs: 20
    normalize: false
    gamma: 0.98
    gae_lambda: 0.8
    clip_range: lin_0.2
  LunarLander-v3:
    steps: 1_000_000
    eval_freq: 100_000
    n_envs: 16
    n_steps: 256
    batch_size: 128
    n_epochs: 4
    gamma: 0.999
    gae_lambda: 0.98
    ent_coef: 0.01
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
  atari: &ppo_atari
    <<: *atari
    n_epochs: 4
    clip_range: lin_0.1
    ent_coef: 0.01
    learning_rate: lin_2.5e-4
  PongNoFrameskip-v4: &ppo_pong
    <<: *ppo_atari
    steps: 400_000
    eval_freq: 80_000
    encoder: tiny
    n_epochs: 3
    clip_range: 0.2
    learning_rate: lin_1e-3
  ALE/Pong-v5: *ppo_pong

sac:
  Pendulum-v1: &pendulum
    steps: 20_000
    eval_freq: 4_000
    eval_episodes: 50
    learning_rate: lin_2e-3
    batch_size: 128
    tau: 0.02
    gamma: 0.98
  MountainCarContinuous-v0:
    net_arch: [64, 64]
    # With the usual 0.9999, the policy reaches the goal and then stops going there.
    gamma: 0.995
    n_steps: 5
    train_freq: 32
    gradient_steps: 16
    ent_coef: 0.01
    normalize_reward: false
    learning_starts: 10_000
    warmup_repeat_prob: 0.5
    warmup_repeat_steps: 30
    noise_type: ornstein-uhlenbeck
    noise_std: 0.5
    noise_std_final: 0
    eval_episodes: 5
  HalfCheetah-v5:
    steps: 1_000_000
    eval_freq: 100_000
    eval_episodes: 5
    net_arch: [256, 256]
    gamma: 0.98
    learning_rate: lin_1e-3
    batch_size: 128
    tau: 0.01
    learning_starts: 10_000
    train_freq: 64
    gradient_steps: 28

td3:
  Pendulum-v1: *pendulum
