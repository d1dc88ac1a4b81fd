# REINFORCE on whole episodes, for discrete or continuous actions.
steps: 300_000
agent:
  learner: {type: pg, rollout: 500, lr: 0.003}
  normalizer: running
