# Behavioural cloning from a dataset, for any action space.
steps: 10_000
eval: {every: 2000}
agent:
  learner: {type: bc, hidden: [128, 128], layer_norm: true}
  normalizer: running
