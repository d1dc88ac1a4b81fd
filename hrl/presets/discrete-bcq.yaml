# Batch-constrained Q-learning (BCQ), for a dataset with discrete actions.
extends: bc
agent:
  # Long returns and slow targets keep values from drifting outside the data.
  learner: {type: discrete-bcq, gamma: 0.98, n_step: 10, act_with_target: true, hidden: [64, 64], batch_size: 128}
