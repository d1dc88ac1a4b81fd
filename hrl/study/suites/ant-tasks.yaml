# AntPush and AntFall with sparse and dense rewards, and AntKeyChest, beside published scores.
# As in HIRO, success counts on an episode's last step.
metrics: [eval/success, eval/success_any]
steps: 10_000_000
eval: {every: 100_000, episodes: 50}
tasks:
  hrl/AntPush-v0:
  hrl/AntFall-v0:
  hrl/AntKeyChest-v0: {steps: 5_000_000}
  AntPush-dense: {env: hrl/AntPush-v0, env_kwargs.reward_type: dense}
  AntFall-dense: {env: hrl/AntFall-v0, env_kwargs.reward_type: dense}
published:
  credit: >-
    HIRO is from Nachum et al. (arXiv 1805.08296), and HLPS from Wang et al. (arXiv 2406.16707). Both
    are at 10M steps, in those papers' own envs, whose ant differs from this one. The scores were
    copied from secondary sources, and not checked against the papers.
  scores:
    hrl/AntPush-v0: {HLPS: 0.91}
    hrl/AntFall-v0: {HLPS: 0.79}
    AntPush-dense: {HIRO: 0.92}
    AntFall-dense: {HIRO: 0.66}
