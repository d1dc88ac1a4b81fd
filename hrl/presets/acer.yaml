# Actor-critic with experience replay (ACER), for discrete or continuous actions.
steps: 200_000
num_envs: 8
agent:
  learner:
    type: acer
    gamma: 0.98
    rollout: 160
    lr: {start: 0.001, end: 0.0001, steps: 100_000}
    entropy: 0.001
  normalizer: running
  stages: [outward, {type: reward-scale, running: true, scale: 0.1}]
  capacity: 50_000
