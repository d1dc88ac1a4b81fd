# The best general recipe here for goals and continuous actions: DDPG with weighted hindsight.
steps: 120_000
num_envs: 10
agent:
  learner:
    type: ddpg
    gamma: auto
    tau: 0.1
    hidden: [128, 128, 128]
    layer_norm: true
    batch_size: 128
    updates_per_step: 1.5
    actor_every: 2
    averaged_over: 200
  normalizer: running
  goal_inputs: [achieved, goal, difference]
  relabel: {type: her, future: 0.6, random_task: 0.2, still_share: 0.15}
  stages: [value-range]
  losses: [{type: action-penalty, weight: 0.03}]
  explore:
    - {type: ou, std: 0.2, theta: 0.3}
    - {type: epsilon, p: 0.03, hold: 3}
    - {type: warmup, steps: 2500}
