# A new master over the frozen skills of a `metra` run. Name that run with agent.below.load=RUN.
extends: master_over_diayn.yaml
agent:
  learner: {type: ddpg}
  losses: [action-penalty]
  explore: [{type: gaussian, std: 0.3}, {type: epsilon, p: 0.2}, warmup]
  link: {skills: 2, vector: true}
