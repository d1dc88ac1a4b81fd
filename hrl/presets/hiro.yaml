# HIRO: two levels of TD3, with relative subgoals and the off-policy correction. The env needs no goals.
steps: 300_000
num_envs: 10
agent:
  learner:
    type: td3
    gamma: 0.9
    tau: 0.05
    hidden: [128, 128]
    layer_norm: true
    batch_size: 128
    updates_per_step: 1.0
    start: 200
  normalizer: running
  goal_inputs: [achieved, goal, difference]
  stages: [{type: off-policy-correction, steps: 5}, value-range]
  losses: [{type: action-penalty, weight: 0.02}]
  explore:
    - {type: gaussian, std: 0.3}
    - {type: epsilon, p: 0.2, hold: 2}
    - {type: warmup, steps: 1000}
  link: {type: subgoal, period: 25, reward: distance}
  below:
    learner: {type: td3, gamma: 0.95, tau: 0.05, hidden: [64, 64], layer_norm: true, updates_per_step: 0.05}
    normalizer: running
    goal_inputs: [difference]
    stages: [value-range]
    losses: [{type: action-penalty, weight: 0.02}]
    explore: [{type: gaussian, std: 0.2}, warmup]
paper: # Nachum et al. 2018 (arXiv 1805.08296)
  steps: 10_000_000
  num_envs: 1
  agent:
    learner: {hidden: [300, 300], layer_norm: false, batch_size: 100, actor_lr: 0.0001, gamma: 0.99, tau: 0.005}
    normalizer: null
    goal_inputs: [achieved, goal]
    stages: [off-policy-correction, {type: reward-scale, scale: 0.1}]
    losses: []
    explore: [{type: gaussian, std: 0.1}] # the paper's 1, for subgoals in [-10, 10]
    capacity: 20_000 # 200,000 env steps
    link: {period: 10}
    below:
      learner:
        hidden: [300, 300]
        layer_norm: false
        batch_size: 100
        actor_lr: 0.0001
        gamma: 0.99
        tau: 0.005
        updates_per_step: 1
      normalizer: null
      stages: []
      losses: []
      explore: [{type: gaussian, std: 0.033}] # the paper's 1, for torques in [-30, 30]
      capacity: 200_000
