# The phase planner on AntFall, where the block is first untouched, then moved, and then fallen.
extends: ant_push.yaml
imports: [ant_fall.py]
env: hrl/AntFall-v0
steps: 320_000
task: {failure: "ant_fall.py:fallen"}
agent:
  policy:
    caution: 0  # no way of moving this block is wrong
    depth_first: true
    stall_cost: 5
    spacing: 1.2
    hops: 4
  below:
    +stages: keep-level
