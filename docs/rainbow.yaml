# Rainbow (Hessel et al. 2018): tfq train --config docs/rainbow.yaml --env ALE/Breakout-v5
# Everything else, such as the encoder and the learning rate, comes from the environment's preset.
algo: dqn
double: true
dueling: true
n_steps: 3
per_alpha: 0.5
per_beta: 0.4
distributional: categorical
noisy: true
exploration_initial_eps: 0
exploration_final_eps: 0
adam_epsilon: 1.5e-4
