# Hindsight with a quasimetric critic. Add `agent.learner.critic=null` for the MLP.
extends: ddpg-her
imports: [quasimetric.py]
env: quasimetric.py:Reach
steps: 6000
eval: {every: 1000}
agent:
  learner: {critic: quasimetric, gamma: 0.9, hidden: [64, 64], batch_size: 128}
  losses: [{type: action-penalty, weight: 0.05}]
