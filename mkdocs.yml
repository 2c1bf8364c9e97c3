site_name: sagemaker_rl
# So that the site also works from the disk.
use_directory_urls: false
theme:
  name: readthedocs
  highlightjs: false  # It would come from another host.
hooks: [tools/site_hooks.py]
markdown_extensions: [tables, fenced_code, {toc: {permalink: true}}]
validation: {omitted_files: warn, unrecognized_links: warn, anchors: warn}
nav:
  - Start:
      - Overview: index.md
      - Tutorial: tutorial.md
      - starting.md
  - Guides:
      - guides/own-network.md
      - guides/several-agents.md
      - guides/masks.md
      - guides/simulators.md
      - guides/tuning.md
      - guides/logged-data.md
      - guides/own-algorithm.md
      - guides/from-stable-baselines3.md
  - Training:
      - configuration.md
      - no-tuning.md
      - environments.md
      - observations.md
      - networks.md
      - several-agents.md
      - algorithms.md
      - search.md
      - logged-data.md
      - fast-path.md
      - faults.md
      - secrets.md
  - Using a model:
      - evaluation.md
      - report.md
      - tracking.md
      - serving.md
      - model-format.md
  - Where it runs:
      - containers.md
      - sagemaker.md
      - clusters.md
      - workers.md
      - services.md
  - Older scripts:
      - migration.md
      - coach.md
  - Reference:
      - reference/settings.md
      - reference/api.md
      - reference/commands.md
      - performance.md
      - CHANGELOG.md
  - Contributing:
      - architecture.md
      - development.md
