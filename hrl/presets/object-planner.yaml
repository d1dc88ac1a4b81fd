# Plans over the events that change objects, with one skill that makes them. For manipulation.
steps: 30_000
num_envs: 8
eval: {every: 30_000}
agent:
  policy: object-planner
  link: event
  modules: [rest-events, event-rules]
  below:
    learner:
      type: chunk-bc
      hidden: [256, 256, 256]
      layer_norm: true
      updates_per_step: 0.25
      lr: {start: 0.001, end: 0.00003, after: 5000, steps: 25_000}
    normalizer: running
    relabel: next-event
    explore: [{type: roam, hold: 3}, {type: epsilon, p: 0.05}]

without_dataset:  # there is nothing to clone, so the skill learns from rewards in hindsight
  steps: 200_000
  eval: {every: 20_000}
  agent:
    below:
      learner:
        type: ddpg
        gamma: 0.93
        tau: 0.1
        hidden: [128, 128, 128]
        lr: 0.001
        batch_size: 128
        updates_per_step: 0.5
        actor_every: 2
        averaged_over: 200
      relabel: {type: her, future: 0.5, random_pursued: 0.25, horizon: 50, still_share: 0.3}
      losses: [{type: action-penalty, weight: 0.03}]
      explore:
        - {type: ou, std: 0.25, theta: 0.3, entries: 4}
        - {type: roam, hold: 3}  # an even number of presses would leave a switch as it was
        - {type: epsilon, p: 0.03, hold: 3}
