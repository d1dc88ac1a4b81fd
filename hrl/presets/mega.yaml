# MEGA: HER that practises low-density achieved goals, for tasks with distant goals.
steps: 150_000
num_envs: 10
agent:
  learner:
    type: ddpg
    gamma: 0.96
    tau: 0.2
    hidden: [128, 128]
    layer_norm: true
    batch_size: 128
    updates_per_step: {start: 0.7, end: 0.15, after: 30_000, steps: 50_000}
    actor_every: 2
    averaged_over: 200
  network: {octaves: 4}
  normalizer: running
  goal_inputs: [achieved, goal, difference]
  goals: {type: min-density, candidates: 300}
  relabel: {type: her, future: 0.4, current: 0.1, random_task: 0.2, random_pursued: 0.2}
  priorities: {type: prioritized, alpha: 0.7, beta: 0.2}
  stages: [value-range, {type: stall-cost, optional: true}]
  losses:
    - {type: action-penalty, weight: 0.02}
    - {type: cloning, weight: 0.5, rows: all, only_better: true, optional: true}
  explore:
    - {type: gaussian, std: 0.3}
    - {type: epsilon, p: 0.05, hold: 2}
    - {type: go-explore, growth: 0.3, hold: 3}
    - {type: warmup, steps: 1000}
paper: # Pitis et al. 2020 (arXiv 2007.02832)
  steps: 1_000_000
  agent:
    learner:
      gamma: 0.98
      tau: 0.00128 # equals 0.05 once every 40 updates
      hidden: [512, 512, 512]
      activation: gelu
      batch_size: 2000
      updates_per_step: 1
      actor_every: 1
      averaged_over: null
      start: 2500
    network: {octaves: 0}
    goal_inputs: [goal]
    goals: {candidates: 100, cutoff: -3}
    relabel: {future: 0.4, current: 0, random_task: 0.3, random_achieved: 0.1, random_pursued: 0.1}
    priorities: null
    stages: [value-range]
    losses: [{type: action-penalty, weight: 0.1}]
    explore:
      - {type: gaussian, std: 0.1}
      - {type: epsilon, p: 0.1}
      - {type: go-explore, growth: 0.1}
      - {type: warmup, steps: 5000}
