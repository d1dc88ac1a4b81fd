# The one-step actor-critic, for discrete or continuous actions.
extends: a2c
agent:
  learner:
    type: actor-critic
    rollout: 64
    lr: {start: 0.002, end: 0.0001, steps: 200_000}
    entropy: 0.01
    standardize_advantages: false # once the task is solved, that would only magnify noise
