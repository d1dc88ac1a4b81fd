# A flow policy on a dataset. Add `agent.learner.type=bc` for plain cloning.
imports: [flow_policy.py]
env: flow_policy.py:Pillar
steps: 1500
eval: {every: 500}
agent:
  learner: flow-policy
  normalizer: running
