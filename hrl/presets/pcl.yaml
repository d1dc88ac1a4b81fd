# Path consistency learning, for discrete or continuous actions.
extends: acer
agent:
  learner: {type: pcl, entropy: 0.003}
