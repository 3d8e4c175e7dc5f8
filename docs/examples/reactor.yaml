# How the plant differs from the ideal simulator, as far as we know.
randomize: {heat_transfer: [0.7, 1.2]}
observation_noise: [0.002, 0.2, 0]
action_delay: [0, 3]

# What the policy has to keep to, and what it needs to cope with the delay.
action_rate_limit: 2.0
action_history: 4
recurrent: gru
recurrent_size: 16
