# HAC on three levels. Periods count env steps: the middle level has about five tries at each of
# the top level's subgoals. YAML's & and * repeat a block.
steps: 300_000
num_envs: 10
agent:
  <<: &upper
    learner: {type: ddpg, gamma: 0.85, tau: 0.05, hidden: [64, 64], layer_norm: true, updates_per_step: 1.0, start: 100}
    normalizer: running
    goal_inputs: [achieved, goal, difference]
    relabel: {type: her, future: 0.7, random_task: 0.2}
    stages: [value-range, hindsight-actions]
    losses: [action-penalty]
    explore: [{type: gaussian, std: 0.2}, {type: epsilon, p: 0.2}, {type: warmup, steps: 200}]
  link: {type: subgoal, period: 80, end_on_arrival: true, reward: sparse, upper_reward: last, test_rate: 0.3}
  below:
    <<: *upper
    relabel: {type: her, future: 0.7, horizon: 8}
    link: {type: subgoal, period: 16, end_on_arrival: true, reward: sparse, upper_reward: last, test_rate: 0.3}
    below:
      learner: {type: ddpg, gamma: 0.94, tau: 0.05, hidden: [64, 64], layer_norm: true, updates_per_step: 0.1}
      normalizer: running
      goal_inputs: [achieved, goal, difference]
      relabel: {type: her, future: 0.7, horizon: 25}
      stages: [value-range]
      losses: [action-penalty]
      explore: [{type: gaussian, std: 0.2}, {type: epsilon, p: 0.05, hold: 3}, warmup]
