# MLSH: a master policy and two sub-policies, all PPO, trained on a family of tasks.
steps: 1_000_000
num_envs: 20
eval: {every: 100_000}
video: {every: 500_000}
checkpoint: {every: 100_000}
log: {every: 4000}
agent:
  learner: {type: ppo, gamma: 0.5, rollout: 100, epochs: 4, batch_size: 100, lr: 0.01, hidden: [16]}
  normalizer: running
  phases: task-family
  link: {type: option, options: 2, period: 10}
  below:
    learner: {type: ppo, gamma: 0.99, rollout: 2000, epochs: 6, lr: 0.001, entropy: 0.05}
    normalizer: running
    stages: [outward]
