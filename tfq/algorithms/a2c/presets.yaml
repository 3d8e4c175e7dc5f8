# By environment id. `atari` is for every other game. An absent key keeps its default.
CartPole-v1:
  steps: 500_000
Acrobot-v1:
  steps: 500_000
atari:
  ent_coef: 0.01
  learning_rate: 7e-4
