# HAC with an adjacency constraint in place of subgoal tests. Add `agent.losses.0.weight=0` to drop it.
extends: hac
imports: [adjacency.py]
env: adjacency.py:Hairpin
steps: 14_000
eval: {every: 2000}
agent:
  learner: {hidden: [64, 64], batch_size: 128}
  losses: [adjacency, {type: action-penalty, weight: 0.1}]
  link: {period: 3, bounds: {low: -1, high: 1}, test_rate: 0}
  below:
    learner: {gamma: 0.7, hidden: [32, 32], batch_size: 128}
    relabel: {horizon: 4}
