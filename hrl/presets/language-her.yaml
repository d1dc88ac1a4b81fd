# DQN that follows instructions, with hindsight in words. It needs the extra `pretrained`.
steps: 50_000
num_envs: 16
task:
  desired_goal: text
  encoders: {text: sentence-transformers/all-MiniLM-L6-v2}
  absorbing_failures: true
agent:
  learner:
    type: dqn
    gamma: 0.9
    tau: 0.02
    hidden: [128]
    batch_size: 64
    updates_per_step: 0.25
    break_cycles: 64
  goal_inputs: [goal]
  network: {film: true, image_features: 128}
  relabel: {type: her-words, future: 0.7}
  stages: [value-range]
  explore: [{type: epsilon, p: {start: 1.0, end: 0.1, steps: 10_000}}]
  capacity: 100_000
