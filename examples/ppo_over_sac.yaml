# PPO sets subgoals, and SAC is paid for its progress towards them.
num_envs: 10
agent:
  learner: {type: ppo, gamma: 0.9, rollout: 256, batch_size: 64, lr: 0.001}
  normalizer: running
  link: {type: subgoal, period: 10, reward: progress}
  below:
    learner: {type: sac, gamma: 0.9, hidden: [64, 64], updates_per_step: 0.1, temperature: 0.1}
    normalizer: running
    goal_inputs: [difference]
    relabel: nearby
    stages: [value-range]
