# The phase planner on AntFall, where the block is first untouched, then moved, and then fallen.
extends: ant_push.yaml
env: hrl/AntFall-v0
steps: 480_000
task: {failure: "ant_push.py:stumbled"}
agent:
  policy:
    caution: 0  # no way of moving this block is wrong
    depth_first: true
    stall_cost: 5
    hops: 4
