# MEGA: hindsight, while practising the rarest goals that were reached. For far goals.
steps: 150_000
num_envs: 10
agent:
  learner:
    type: ddpg
    gamma: 0.96
    tau: 0.2
    hidden: [128, 128, 128]
    layer_norm: true
    batch_size: 192
    updates_per_step: 0.5
    actor_every: 2
  normalizer: running
  goal_inputs: [achieved, goal]
  goals: min-density
  relabel: {type: her, future: 0.45, random_task: 0.1, random_pursued: 0.3}
  priorities: {type: prioritized, alpha: 0.7, beta: 0.2}
  stages: [value-range]
  losses: [{type: action-penalty, weight: 0.02}]
  explore:
    - {type: gaussian, std: 0.3}
    - {type: epsilon, p: 0.08, hold: 2}
    - go-explore
    - {type: warmup, steps: 2000}
