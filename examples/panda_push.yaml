# `her` on panda-gym's pushing task. Its other ids work in the same way.
extends: her
env: PandaPush-v3
steps: 100000
