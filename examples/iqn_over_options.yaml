# IQN picks one of two DQN policies every four steps.
num_envs: 8
agent:
  learner: {type: iqn, gamma: 0.9, hidden: [32], batch_size: 32, updates_per_step: 0.25, start: 200}
  explore: [epsilon]
  link: {type: option, options: 2, period: 4}
  below:
    learner: {type: dqn, gamma: 0.95, n_step: 3, tau: 0.05, hidden: [64], batch_size: 128, updates_per_step: 0.125}
    normalizer: running
    explore: [{type: epsilon, p: {start: 1.0, end: 0.1, steps: 20_000}}]
