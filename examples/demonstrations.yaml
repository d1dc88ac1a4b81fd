# `her`, helped by demonstrations. Add dataset=PATH.
extends: her
data: {offline_steps: 2000, share: 0.25}
agent:
  losses: [{type: action-penalty, weight: 0.03}, {type: cloning, weight: 10}]
