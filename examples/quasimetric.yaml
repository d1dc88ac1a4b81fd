# Hindsight with a quasimetric critic. Add `agent.learner.critic=null` for the MLP.
extends: her
imports: [quasimetric.py]
env: quasimetric.py:Puck
steps: 14_000
eval: {every: 2000}
num_envs: 10
agent:
  stages: [value-range] # her's shaping is off, so that only the critic is compared
  explore: [{type: ou, std: 0.2, theta: 0.3}, {type: epsilon, p: 0.03, hold: 3}, {type: warmup, steps: 2500}]
  learner: {critic: quasimetric, hidden: [64, 64], updates_per_step: 0.5}
