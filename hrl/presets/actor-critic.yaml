# The one-step actor-critic, for discrete or continuous actions.
extends: a2c
agent:
  learner: {type: actor-critic, rollout: 64}
