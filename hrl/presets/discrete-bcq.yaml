# Batch-constrained Q-learning, for a dataset of discrete actions.
extends: bc
agent:
  # Long returns and slow targets keep values from drifting where the data has no steps.
  learner: {type: discrete-bcq, gamma: 0.98, n_step: 10, act_with_target: true, hidden: [64, 64], batch_size: 128}
