# DDPG over chunks of four actions. Add `agent.link=null agent.below=null` for the flat agent.
imports: [action_chunks.py]
env: action_chunks.py:SlowCamera
steps: 6000
num_envs: 10
agent:
  learner: {type: ddpg, gamma: 0.8, tau: 0.05, hidden: [64, 64], batch_size: 64, start: 300}
  normalizer: running
  losses: [{type: action-penalty, weight: 0.02}]
  explore: [{type: gaussian, std: 0.3}, {type: warmup, steps: 300}]
  link: {type: chunk, period: 4}
  below:
    policy: play-chunk
    goal_inputs: [goal]
