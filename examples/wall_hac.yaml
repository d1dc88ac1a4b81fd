# HAC under goal selection, with commands as short as a point needs that crosses a cell in a step.
extends: hac
agent:
  learner: {updates_per_step: 0.5}
  goals: min-density
  relabel: {future: 0.5, random_task: 0.1, random_pursued: 0.2}
  explore: [{type: gaussian, std: 0.2}, {type: epsilon, p: 0.1}, go-explore, {type: warmup, steps: 400}]
  link: {period: 3, travel: 2, radius: 0.15}
  below:
    learner: {gamma: 0.7}
    relabel: {horizon: 4}
