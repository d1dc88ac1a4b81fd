# Quasimetric RL, for a dataset. It learns shortest-path distances, with no reward or discount.
extends: gcbc
agent:
  learner: {type: qrl, size: 32, multiplier_lr: 0.01}
  relabel: {future: 0, random_achieved: 1.0, sets: {actor: {future: 0.5, random_achieved: 0.5}}}
  losses: [{type: cloning, weight: 0.0003}]
paper: # OGBench (arXiv 2410.20092) and its code, added to gcbc's paper settings
  agent:
    learner: {size: 512, multiplier_lr: null, layer_norm: after, actor: {type: mlp, hidden: [512, 512, 512], activation: gelu}}
    relabel: {sets: {actor: {future: 1.0, random_achieved: 0}}}
    losses: [{type: cloning, weight: 0.003, gaussian: true}]
  by_env:
    pointmaze-*: {agent.losses.0.weight: 0.0003}
    antmaze-* antsoccer-*: {agent.losses.0.weight: 0.003}
    antmaze-*-explore-*:
      agent.losses.0.weight: 0.001
      agent.relabel.sets.actor: {future: 0, random_achieved: 1}
    humanoidmaze-*: {agent.losses.0.weight: 0.001}
    cube-*-play-* scene-play-* puzzle-*-play-*: {agent.losses.0.weight: 0.3}
    cube-*-noisy-* scene-noisy-* puzzle-*-noisy-*: {agent.losses.0.weight: 0.03}
    point*-stitch-* ant*-stitch-* humanoid*-stitch-*:
      agent.relabel.sets.actor: {future: 0.5, random_achieved: 0.5}
