# Deep deterministic policy gradient, for continuous actions.
agent:
  learner: {type: ddpg, hidden: [128, 128]}
  normalizer: running
  explore: [gaussian, warmup]
