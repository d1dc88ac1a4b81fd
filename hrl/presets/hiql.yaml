# Hierarchical implicit Q-learning, for a dataset. One value function trains both levels.
steps: 20_000
eval: {every: 2000}
agent:
  policy: hiql-subgoal
  link: {type: subgoal, period: 1, travel: 25, reward: sparse, end_on_arrival: true, takes_images: true}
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
paper: # OGBench (arXiv 2410.20092) and its code
  steps: 1_000_000
  eval: {every: 100_000}
  agent:
    link: {radius: 0.000001} # a relabelled goal is reached only by the same state
    below:
      learner:
        hidden: [512, 512, 512]
        actor: {type: mlp, hidden: [512, 512, 512], activation: gelu}
        upper_actor: {type: mlp, hidden: [512, 512, 512], activation: gelu}
        activation: gelu
        layer_norm: after
        batch_size: 1024
        lr: 0.0003
        tau: 0.005
        values: 2
        subgoal_space: 10
      relabel: {past_end: last}
      normalizer: null
      goal_inputs: [achieved, goal]
      stages: []
  by_env:
    pointmaze-* antmaze-* antsoccer-*: {agent.link.travel: 25, agent.below.relabel.sets.actor.offset: 25}
    humanoidmaze-*: {agent.link.travel: 100, agent.below.relabel.sets.actor.offset: 100}
    cube-* scene-* puzzle-*: {agent.link.travel: 10, agent.below.relabel.sets.actor.offset: 10}
    pointmaze-giant-* antmaze-giant-* humanoidmaze-*:
      agent.below.learner.gamma: 0.995
      agent.below.relabel.geometric: 0.995
    point*-stitch-* ant*-stitch-* humanoid*-stitch-*:
      agent.below.relabel.sets.subgoal: {future: 0.5, random_achieved: 0.5}
    antmaze-*-explore-*:
      agent.below.relabel.sets.subgoal: {future: 0, random_achieved: 1}
      agent.below.learner.sharpness: 10
      agent.below.learner.upper_sharpness: 10
