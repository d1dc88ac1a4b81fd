# Double dueling DQN with hindsight experience replay (HER), for discrete actions.
steps: 100_000
num_envs: 10
agent:
  learner: {type: dqn, gamma: 0.95, tau: 0.02, hidden: [256], batch_size: 128, updates_per_step: 0.25}
  normalizer: running
  relabel: {type: her, future: 0.8}
  stages: [value-range]
  explore: [{type: epsilon, p: 0.2}, warmup]
