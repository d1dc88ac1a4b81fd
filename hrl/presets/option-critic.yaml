# Option-critic: four options with learned termination and a deliberation cost.
steps: 300_000
num_envs: 16
eval: {every: 10_000}
agent:
  policy: best-option
  explore: [{type: epsilon, p: 0.1}]
  link: {type: option, options: 4, period: null, learned_end: true}
  below:
    learner:
      type: option-critic
      gamma: 0.98
      gae_lambda: 0.9
      rollout: 1024
      lr: 0.001
      entropy: 0.01
    normalizer: running
    stages: [outward]
