# By algorithm, then by environment id. A key that is absent keeps the algorithm's default.
dqn:
  CartPole-v1:
    steps: 50_000
    eval_episodes: 20
a2c: {}
ppo: {}
sac: {}
td3: {}
