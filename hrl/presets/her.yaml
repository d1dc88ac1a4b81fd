# The recommended preset for goals and continuous actions: DDPG with HER and several additions.
steps: 120_000
num_envs: 5
task: {absorbing_failures: true}
agent:
  learner:
    type: ddpg
    gamma: {start: 0.95, end: 0.98, after: 50_000, steps: 20_000}
    tau: 0.1
    hidden: [128, 128, 128]
    layer_norm: true
    critic: {type: metric-residual, optional: true}
    batch_size: 128
    updates_per_step: {start: 1.5, end: 0.5, after: 30_000, steps: 30_000}
    lr: {start: 0.001, end: 0.0002, after: 50_000, steps: 100_000}
    actor_every: 2
    averaged_over: 500
  normalizer: running
  goal_inputs: [achieved, goal, difference]
  relabel: {type: her, future: 0.4, final: 0.2, random_task: 0.3, still_share: 0.15}
  stages:
    - value-range
    - {type: cheap-moves, optional: true, share: {start: 0.5, end: 0, after: 20_000, steps: 20_000}}
    - {type: distance-term, optional: true, near_miss: 0.5}
  losses: [{type: action-penalty, weight: 0.03}]
  explore:
    - {type: ou, std: {start: 0.4, end: 0.1, after: 5000, steps: 15_000}, theta: 0.3, entries: 4}
    - {type: epsilon, p: 0.03, hold: 3}
    - {type: warmup, steps: 2500}
