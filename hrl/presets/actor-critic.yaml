# The one-step actor-critic, for discrete or continuous actions.
extends: a2c
agent:
  learner: {type: actor-critic, gamma: 0.98, rollout: 64, lr: 0.001, entropy: 0.01}
