# Any learner at any level: SAC sets subgoals, and TD3 is paid for its progress towards them.
num_envs: 10
agent:
  learner: {type: sac, gamma: 0.9, hidden: [64, 64], start: 200, temperature: 0.1}
  normalizer: running
  relabel: her
  stages: [value-range]
  explore: [{type: warmup, steps: 200}]
  link: {type: subgoal, period: 10, reward: progress, upper_reward: last}
  below:
    learner: {type: td3, gamma: 0.9, hidden: [64, 64], updates_per_step: 0.1}
    normalizer: running
    goal_inputs: [difference]
    relabel: nearby
    stages: [value-range]
    explore: [gaussian, warmup]
