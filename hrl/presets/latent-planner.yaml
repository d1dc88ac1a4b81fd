# A graph planner in a learned latent space, from a dataset or online. It needs no coordinates.
steps: 10_000
num_envs: 10
agent:
  goal_space:
    type: step-embedding
    sight: 2
    detail: 1
    lr: {start: 0.001, end: 0.0001, after: 3000, steps: 3000}
  policy: latent-planner
  link: {type: subgoal, period: 1, travel: 20, reward: progress, anchors: 32}
  below:
    learner:
      type: weighted-bc
      sharpness: 1.5
      rests: true
      hidden: [128, 128]
      layer_norm: true
      updates_per_step: 0.1
      lr: {start: 0.001, end: 0.0001, after: 3000, steps: 3000}
    normalizer: running
    goal_inputs: [achieved, difference]
    network: {shared: false} # each network encodes any images itself
    relabel: {type: her, future: 0.6, current: 0.4, geometric: 0.85, horizon: 20}
    explore: [{type: epsilon, p: 0.05, hold: 2}, roam]

without_dataset:  # the agent must improve on its own actions, and new regions may appear late
  steps: 100_000
  agent:
    goal_space: {sight: 10, detail: 0, lr: 0.001}
    below:
      learner: {type: awr, gamma: 0.9, sharpness: 3, rests: false, lr: 0.001}
      # Goals that it has already passed teach it to brake and turn back.
      relabel: {future: 0.3, current: 0, episode: 0.3, random_achieved: 0.1}
