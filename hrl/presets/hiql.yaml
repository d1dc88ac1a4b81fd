# Hierarchical implicit Q-learning, for a dataset: subgoals and actions from one value.
steps: 20_000
eval: {every: 2000}
agent:
  policy: hiql-subgoal
  link: {type: subgoal, period: 1, travel: 25, reward: sparse, end_on_arrival: true}
  below:
    learner: {type: hiql, tau: 0.05, hidden: [128, 128], layer_norm: true, values: 1}
    normalizer: running
    goal_inputs: [achieved, goal, difference]
    relabel:
      type: her
      current: 0.2
      future: 0.5
      random_achieved: 0.3
      geometric: 0.99
      sets:
        actor: {future: 1.0, offset: 25}
        subgoal: {future: 1.0}
    stages: [value-range]
