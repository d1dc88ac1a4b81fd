# Hindsight with a quasimetric critic. Add `agent.learner.critic=null` for the MLP.
extends: her
imports: [quasimetric.py]
env: quasimetric.py:Puck
steps: 14_000
eval: {every: 2000}
agent:
  learner: {critic: quasimetric, hidden: [64, 64], updates_per_step: 0.5}
