# Contrastive RL. It needs no reward, and trains on a dataset or online.
extends: gcbc
agent:
  learner: {type: crl, updates_per_step: 0.5}
  relabel: {geometric: 0.99, sets: {actor: {future: 1.0}}}
  losses: [{type: cloning, weight: 0.03}, {type: action-penalty, weight: 0.003}]
  explore: [{type: gaussian, std: 0.3}, {type: epsilon, p: 0.1, hold: 3}, warmup]
without_dataset:  # there is nothing to clone; the critic follows JaxGCRL (arXiv 2408.11052)
  steps: 100_000
  eval: {every: 10_000}
  agent:
    learner: {energy: distance, residual: true, activation: silu}
    losses: [{type: action-penalty, weight: 0.003}]
paper: # OGBench (arXiv 2410.20092) and its code, added to gcbc's paper settings
  agent:
    learner: {size: 512, squash: clip, layer_norm: after, actor: {type: mlp, hidden: [512, 512, 512], activation: gelu}}
    relabel: {past_end: last}
    losses: [{type: cloning, weight: 0.1, gaussian: true}]
  by_env:
    pointmaze-*: {agent.losses.0.weight: 0.03}
    antmaze-* humanoidmaze-*: {agent.losses.0.weight: 0.1}
    antmaze-*-explore-*:
      agent.losses.0.weight: 0.003
      agent.relabel.sets.actor: {future: 0, random_achieved: 1}
    antsoccer-*: {agent.losses.0.weight: 0.3}
    cube-*-play-* scene-play-* puzzle-*-play-*: {agent.losses.0.weight: 3.0}
    cube-*-noisy-* scene-noisy-* puzzle-*-noisy-*: {agent.losses.0.weight: 0.1}
    pointmaze-giant-* antmaze-giant-* humanoidmaze-*: {agent.relabel.geometric: 0.995}
    point*-stitch-* ant*-stitch-* humanoid*-stitch-*:
      agent.relabel.sets.actor: {future: 0.5, random_achieved: 0.5}
