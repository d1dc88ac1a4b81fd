# OGBench's 18 cube, scene and puzzle datasets of states, beside published scores.
# A dataset's name brings its file and its five tasks. A step is an update.
# Goals are whole observations. Scores with object coordinates as goals (`oraclerep`) are for other
# tasks, and are in `ogbench-oraclerep`.
metrics: [eval/success]
steps: 1_000_000
eval: {every: 100_000, episodes: 50}
tasks:
  - cube-single-play-v0
  - cube-double-play-v0
  - cube-triple-play-v0
  - cube-quadruple-play-v0
  - scene-play-v0
  - puzzle-3x3-play-v0
  - puzzle-4x4-play-v0
  - puzzle-4x5-play-v0
  - puzzle-4x6-play-v0
  - cube-single-noisy-v0
  - cube-double-noisy-v0
  - cube-triple-noisy-v0
  - cube-quadruple-noisy-v0
  - scene-noisy-v0
  - puzzle-3x3-noisy-v0
  - puzzle-4x4-noisy-v0
  - puzzle-4x5-noisy-v0
  - puzzle-4x6-noisy-v0
published:
  credit: >-
    All have whole observations as goals, and the standard datasets. GCBC, GCIVL, GCIQL, QRL, CRL
    and HIQL are from Park, Frans, Eysenbach and Levine, "OGBench: Benchmarking Offline
    Goal-Conditioned RL", ICLR 2025, arXiv 2410.20092. Each is a mean over 8 seeds and their last
    three evaluations, after 1,000,000 updates of batch 1,024, with 3x512 networks and settings for
    each dataset. Dual goal representations (Dual), S2AW and CTA (arXiv 2605.20609) are later
    methods, with their own budgets and settings. The scores were copied from reprints or authors'
    repositories, and not checked against the papers.
  learner: {batch_size: 1024, hidden: [512, 512, 512]}
  scores:
    cube-single-play-v0:
      {GCBC: 0.06, GCIVL: 0.53, GCIQL: 0.68, QRL: 0.05, CRL: 0.19, HIQL: 0.15}
    cube-double-play-v0:
      {GCBC: 0.01, GCIVL: 0.36, GCIQL: 0.40, QRL: 0.01, CRL: 0.10, HIQL: 0.06,
       Dual: 0.60, S2AW: 0.57, CTA: 0.50}
    cube-triple-play-v0:
      {GCBC: 0.01, GCIVL: 0.01, GCIQL: 0.03, QRL: 0.00, CRL: 0.04, HIQL: 0.03,
       Dual: 0.02, S2AW: 0.30, CTA: 0.17}
    cube-quadruple-play-v0:
      {GCBC: 0.00, GCIVL: 0.00, GCIQL: 0.00, QRL: 0.00, CRL: 0.00, HIQL: 0.00}
    scene-play-v0:
      {GCBC: 0.05, GCIVL: 0.42, GCIQL: 0.51, QRL: 0.05, CRL: 0.19, HIQL: 0.38,
       Dual: 0.72, S2AW: 0.74, CTA: 0.90}
    puzzle-3x3-play-v0:
      {GCBC: 0.02, GCIVL: 0.06, GCIQL: 0.95, QRL: 0.01, CRL: 0.03, HIQL: 0.12,
       Dual: 0.05, S2AW: 0.15, CTA: 0.94}
    puzzle-4x4-play-v0:
      {GCBC: 0.00, GCIVL: 0.13, GCIQL: 0.26, QRL: 0.00, CRL: 0.00, HIQL: 0.07,
       Dual: 0.23, S2AW: 0.41, CTA: 0.84}
    puzzle-4x5-play-v0:
      {GCBC: 0.00, GCIVL: 0.07, GCIQL: 0.14, QRL: 0.00, CRL: 0.01, HIQL: 0.04,
       Dual: 0.05, CTA: 0.17}
    puzzle-4x6-play-v0:
      {GCBC: 0.00, GCIVL: 0.10, GCIQL: 0.12, QRL: 0.00, CRL: 0.04, HIQL: 0.03}
    cube-single-noisy-v0:
      {GCBC: 0.08, GCIVL: 0.71, GCIQL: 0.99, QRL: 0.25, CRL: 0.38, HIQL: 0.41}
    cube-double-noisy-v0:
      {GCBC: 0.01, GCIVL: 0.14, GCIQL: 0.23, QRL: 0.03, CRL: 0.02, HIQL: 0.02}
    cube-triple-noisy-v0:
      {GCBC: 0.01, GCIVL: 0.09, GCIQL: 0.02, QRL: 0.01, CRL: 0.03, HIQL: 0.02}
    cube-quadruple-noisy-v0:
      {GCBC: 0.00, GCIVL: 0.00, GCIQL: 0.00, QRL: 0.00, CRL: 0.00, HIQL: 0.00}
    scene-noisy-v0:
      {GCBC: 0.01, GCIVL: 0.26, GCIQL: 0.26, QRL: 0.09, CRL: 0.01, HIQL: 0.25}
    puzzle-3x3-noisy-v0:
      {GCBC: 0.01, GCIVL: 0.42, GCIQL: 0.94, QRL: 0.00, CRL: 0.30, HIQL: 0.51}
    puzzle-4x4-noisy-v0:
      {GCBC: 0.00, GCIVL: 0.20, GCIQL: 0.29, QRL: 0.00, CRL: 0.00, HIQL: 0.16}
    puzzle-4x5-noisy-v0:
      {GCBC: 0.00, GCIVL: 0.19, GCIQL: 0.19, QRL: 0.00, CRL: 0.03, HIQL: 0.05}
    puzzle-4x6-noisy-v0:
      {GCBC: 0.00, GCIVL: 0.17, GCIQL: 0.18, QRL: 0.00, CRL: 0.06, HIQL: 0.02}
