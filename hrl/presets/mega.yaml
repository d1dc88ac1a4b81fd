# MEGA: hindsight, while practising the rarest goals that were reached. For far goals.
extends: her
steps: 150_000
agent:
  learner: {gamma: 0.96, tau: 0.1, batch_size: 128}
  goal_inputs: [achieved, goal]
  goals: min-density
  relabel: {future: 0.4, random_task: 0.1, random_pursued: 0.4, still_share: 1}
  priorities: prioritized
  losses: [{type: action-penalty, weight: 0.02}]
  explore:
    - {type: gaussian, std: 0.2}
    - {type: epsilon, p: 0.1}
    - go-explore
    - {type: warmup, steps: 2000}
