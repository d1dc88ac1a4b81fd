# MLSH whose sub-policies are DQN.
extends: mlsh
agent:
  below:
    learner: {type: dqn, gamma: 0.9, tau: 0.02, hidden: [64, 64], batch_size: 128, updates_per_step: 0.05}
    explore: [{type: epsilon, p: 0.2}]
    capacity: 20_000
