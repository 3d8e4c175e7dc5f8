# `atari` is for every game. An absent key keeps its default.
atari:
  ent_coef: 0.01
  learning_rate: 7e-4
