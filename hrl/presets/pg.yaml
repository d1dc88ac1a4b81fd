# REINFORCE on whole episodes, for discrete or continuous actions.
steps: 300_000
num_envs: 4
agent:
  learner: {type: pg, rollout: 500, lr: {start: 0.003, end: 0.0003, steps: 60_000}}
  normalizer: running
