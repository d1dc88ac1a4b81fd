# OGBench's seven `play` arms with object coordinates as goals, beside published scores.
# A dataset's name brings its file and its five tasks. A step is an update.
metrics: [eval/success]
steps: 1_000_000
eval: {every: 100_000, episodes: 50}
tasks:
  - cube-double-play-oraclerep-v0
  - cube-triple-play-oraclerep-v0
  - scene-play-oraclerep-v0
  - puzzle-3x3-play-oraclerep-v0
  - puzzle-4x4-play-oraclerep-v0
  - puzzle-4x5-play-oraclerep-v0
  - puzzle-4x6-play-oraclerep-v0
published:
  credit: >-
    All have object coordinates as goals, and the standard datasets. PathBridger (arXiv 2608.29061)
    is from its authors' log, for one seed with the best settings. Decoupled Q-chunking (DQC) is
    from the data in its repository. Each has its own budget, and neither was checked against its
    paper.
  scores:
    cube-double-play-oraclerep-v0: {PathBridger: 0.78}
    cube-triple-play-oraclerep-v0: {PathBridger: 0.66}
    puzzle-3x3-play-oraclerep-v0: {PathBridger: 0.66}
    puzzle-4x4-play-oraclerep-v0: {PathBridger: 0.78}
    puzzle-4x5-play-oraclerep-v0: {DQC: 0.96}
