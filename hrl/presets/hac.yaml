# Hierarchical actor-critic on two levels: hindsight goals and actions, and subgoal testing.
steps: 300_000
num_envs: 10
agent:
  learner:
    type: ddpg
    gamma: 0.9
    tau: 0.05
    hidden: [128, 128]
    layer_norm: true
    updates_per_step: 1.0
    start: 200
  normalizer: running
  goal_inputs: [achieved, goal, difference]
  relabel: {type: her, future: 0.7, random_task: 0.2}
  stages: [value-range, hindsight-actions]
  losses: [{type: action-penalty, weight: 0.1}]
  explore:
    - {type: gaussian, std: 0.2}
    - {type: epsilon, p: 0.2}
    - {type: warmup, steps: 400}
  link:
    type: subgoal
    period: 25
    per_episode: 5
    end_on_arrival: true
    reward: sparse
    upper_reward: last
    test_rate: 0.3
  below:
    learner: {type: ddpg, gamma: 0.96, tau: 0.05, hidden: [64, 64], layer_norm: true, updates_per_step: 0.1}
    normalizer: running
    goal_inputs: [achieved, goal, difference]
    relabel: {type: her, future: 0.7, horizon: 40}
    stages: [value-range]
    losses: [{type: action-penalty, weight: 0.1}]
    explore:
      - {type: gaussian, std: 0.2}
      - {type: epsilon, p: 0.05, hold: 3}
      - warmup
paper: # Levy et al. 2019 (arXiv 1712.00948) and its code, on two levels
  steps: 3_000_000
  agent:
    learner:
      hidden: [64, 64, 64]
      layer_norm: false
      batch_size: 1024
      gamma: 0.98
      tau: 1 # no target networks
      updates_per_step: 1.6 # 40 updates after an episode of 25 subgoals
    normalizer: null
    goal_inputs: [achieved, goal]
    relabel: {future: 0.75, random_task: 0}
    stages: [value-range, {type: hindsight-actions, penalty: -25}]
    losses: []
    explore: [{type: gaussian, std: 0.1}, {type: epsilon, p: 0.2}]
    link: {relative: false}
    below:
      learner: {hidden: [64, 64, 64], layer_norm: false, batch_size: 1024, gamma: 0.98, tau: 1, updates_per_step: 0.064}
      normalizer: null
      goal_inputs: [achieved, goal]
      relabel: {future: 0.75, horizon: 25}
      losses: []
      explore: [{type: gaussian, std: 0.1}, {type: epsilon, p: 0.2}]
