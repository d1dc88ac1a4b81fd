# DIAYN learns eight distinguishable skills without a reward. For continuous actions.
steps: 120_000
num_envs: 20
eval: {every: 10_000}
agent:
  policy: random
  link: {type: latent, skills: 8, period: null}
  below:
    learner:
      type: sac
      gamma: 0.97
      tau: 0.02
      hidden: [64, 64]
      layer_norm: true
      updates_per_step: 0.1
      temperature: 0.1
      learn_temperature: false
    normalizer: running
    relabel: {type: any-skill, share: 0.25}
    stages: [diayn]
