# `her` with four more ideas, for tasks with an object in them. The docs on learners explain each.
extends: her
env: FetchPush-v4
steps: 60_000
num_envs: 5
agent:
  learner: {critic: metric-residual}
  relabel: {rare_moves: 10}
  stages: [value-range, distance-term, self-imitation]
  explore:
    - {type: ou, std: 0.4, theta: 0.3}
    - {type: epsilon, p: 0.03, hold: 3}
    - {type: warmup, steps: 2500}
