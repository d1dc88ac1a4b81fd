# MEGA: hindsight, while practising the rarest goals that were reached. For far goals.
extends: her
steps: 150_000
agent:
  learner: {gamma: 0.96, tau: 0.2, batch_size: 192, updates_per_step: 0.5, averaged_over: null}
  goal_inputs: [achieved, goal]
  goals: min-density
  relabel: {future: 0.45, random_task: 0.1, random_pursued: 0.3, still_share: 1}
  priorities: {type: prioritized, alpha: 0.7, beta: 0.2}
  losses: [{type: action-penalty, weight: 0.02}]
  explore:
    - {type: gaussian, std: 0.3}
    - {type: epsilon, p: 0.08, hold: 2}
    - go-explore
    - {type: warmup, steps: 2000}
