# Soft actor-critic, for continuous actions.
extends: ddpg
agent:
  learner: {type: sac}
  explore: [warmup]
