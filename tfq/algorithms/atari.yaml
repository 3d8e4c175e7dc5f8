# What every preset for an Atari game starts from.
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
