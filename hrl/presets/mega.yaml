# MEGA: hindsight, while practising the rarest goals within reach. For far goals.
extends: her
steps: 150_000
agent:
  learner: {hidden: [128, 128], updates_per_step: 0.25}
  goals: {type: min-density, cutoff: -3}
  relabel: {future: 0.5, random_task: 0.2, random_achieved: 0.1, random_pursued: 0.1}
  explore:
    - {type: gaussian, std: 0.1}
    - {type: epsilon, p: 0.1}
    - go-explore
    - {type: warmup, steps: 2000}
