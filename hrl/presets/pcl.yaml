# Path consistency learning, for discrete or continuous actions.
extends: acer
agent:
  learner: {type: pcl, entropy: 0.01, lr: {start: 0.001, end: 0.0001, after: 100_000, steps: 80_000}}
