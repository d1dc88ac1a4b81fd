site_name: hrl
site_dir: build/site
use_directory_urls: false
theme: {name: readthedocs, highlightjs: false}
hooks: [docs/site_hooks.py]
exclude_docs: |
  /*.py
  __pycache__/
validation: {omitted_files: warn, anchors: warn}
nav:
  - hrl: index.md
  - tutorial.md
  - config.md
  - Building an agent:
      [architecture.md, modules.md, networks.md, envs.md, inputs.md, learners.md]
  - Methods: [objects.md, hierarchies.md, options.md, curiosity.md, data.md, ogbench.md, robots.md]
  - Experiments:
      [runs.md, diagnostics.md, sweeps.md, search.md, suites.md, reports.md, policies.md,
       export.md, speed.md]
  - Look-up: [results.md, reference.md, api.md, formats.md]
  - Project: [contributing.md, CHANGELOG.md]
