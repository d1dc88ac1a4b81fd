steps: 200_000
num_envs: 10
agent:
  learner:
    type: ddpg
    gamma: 0.98
    tau: 0.05
    hidden: [128, 128, 128]
    layer_norm: true
    updates_per_step: 0.5
  normalizer: running
  goal_inputs: [achieved, goal, difference]
  relabel: {type: her, future: 0.6, random_task: 0.2, still_share: 0.25}
  stages: [value-range]
  losses: [{type: action-penalty, weight: 0.1}]
  explore:
    - {type: gaussian, std: 0.2}
    - {type: epsilon, p: 0.1, hold: 3}
    - {type: warmup, steps: 5000}
