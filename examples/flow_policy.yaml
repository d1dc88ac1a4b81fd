# A flow policy on a dataset. Add `agent.learner=bc` for plain cloning.
imports: [flow_policy.py]
env: flow_policy.py:Pillar
steps: 6000
eval: {every: 2000}
agent:
  learner: {type: flow-policy, lr: {start: 0.004, end: 0, steps: 6000}}
  normalizer: running
