# Goal-conditioned behavioural cloning from a dataset, with future states as goals.
extends: bc
steps: 20_000
agent:
  goal_inputs: [achieved, goal, difference]
  relabel: {type: her, future: 1.0}
paper: # OGBench (arXiv 2410.20092) and its code
  steps: 1_000_000
  eval: {every: 100_000}
  agent:
    learner: {hidden: [512, 512, 512], activation: gelu, layer_norm: false, batch_size: 1024, lr: 0.0003}
    normalizer: null
    goal_inputs: [achieved, goal]
