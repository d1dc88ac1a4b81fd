# OGBench's eight point-maze datasets, beside its six published baselines.
# A dataset's name brings its file and its five tasks. A step is an update.
metrics: [eval/success]
steps: 1_000_000
eval: {every: 100_000, episodes: 50}
tasks:
  - pointmaze-medium-navigate-v0
  - pointmaze-large-navigate-v0
  - pointmaze-giant-navigate-v0
  - pointmaze-teleport-navigate-v0
  - pointmaze-medium-stitch-v0
  - pointmaze-large-stitch-v0
  - pointmaze-giant-stitch-v0
  - pointmaze-teleport-stitch-v0
published:
  credit: >-
    Park, Frans, Eysenbach and Levine, "OGBench: Benchmarking Offline Goal-Conditioned RL", ICLR
    2025, arXiv 2410.20092. Each is a mean over 8 seeds and their last three evaluations, after
    1,000,000 updates of batch 1,024 on the published data, with 3x512 networks and settings for
    each dataset. They were copied from secondary sources, and not checked against the paper.
  learner: {batch_size: 1024, hidden: [512, 512, 512]}
  scores:
    pointmaze-medium-navigate-v0:
      {GCBC: 0.09, GCIVL: 0.63, GCIQL: 0.53, QRL: 0.82, CRL: 0.29, HIQL: 0.79}
    pointmaze-large-navigate-v0:
      {GCBC: 0.29, GCIVL: 0.45, GCIQL: 0.34, QRL: 0.86, CRL: 0.39, HIQL: 0.58}
    pointmaze-giant-navigate-v0:
      {GCBC: 0.01, GCIVL: 0.00, GCIQL: 0.00, QRL: 0.68, CRL: 0.27, HIQL: 0.46}
    pointmaze-teleport-navigate-v0:
      {GCBC: 0.25, GCIVL: 0.45, GCIQL: 0.24, QRL: 0.04, CRL: 0.24, HIQL: 0.18}
    pointmaze-medium-stitch-v0:
      {GCBC: 0.23, GCIVL: 0.70, GCIQL: 0.21, QRL: 0.80, CRL: 0.00, HIQL: 0.74}
    pointmaze-large-stitch-v0:
      {GCBC: 0.07, GCIVL: 0.12, GCIQL: 0.31, QRL: 0.84, CRL: 0.00, HIQL: 0.13}
    pointmaze-giant-stitch-v0:
      {GCBC: 0.00, GCIVL: 0.00, GCIQL: 0.00, QRL: 0.50, CRL: 0.00, HIQL: 0.00}
    pointmaze-teleport-stitch-v0:
      {GCBC: 0.31, GCIVL: 0.44, GCIQL: 0.25, QRL: 0.09, CRL: 0.04, HIQL: 0.34}
