# Implicit quantile networks, for discrete actions.
extends: dqn
agent:
  learner: {type: iqn, hidden: [64, 64], batch_size: 64, acting_samples: 8}
