# Batch-constrained Q-learning (BCQ), for a dataset with continuous actions.
extends: bc
agent:
  learner: {type: bcq, gamma: 0.98, tau: 0.03, hidden: [64, 64], batch_size: 128}
  stages: [value-range]
