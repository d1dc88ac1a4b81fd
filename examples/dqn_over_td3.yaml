# DQN picks one of three TD3 policies every ten steps.
num_envs: 10
agent:
  learner: {type: dqn, gamma: 0.9, hidden: [64], start: 200}
  normalizer: running
  explore: [epsilon]
  link: {type: option, options: 3, period: 10}
  below:
    learner: {type: td3, hidden: [64, 64], updates_per_step: 0.25}
    normalizer: running
    explore: [gaussian, warmup]
