# Plans over the events that change objects, with one cloned skill to make them. For manipulation.
steps: 30_000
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
    explore: [{type: epsilon, p: 0.05}, roam]
