site_name: rlkit
theme: readthedocs
markdown_extensions: [tables, fenced_code]
validation:
  anchors: warn
  omitted_files: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            merge_init_into_class: true
            members_order: source
            heading_level: 3
nav:
  - Getting started: index.md
  - Guides:
      - The default agent: default.md
      - Watching a run: watching.md
      - Specs and presets: specs.md
      - Environments: environments.md
      - A loop of your own: own-loop.md
      - Your own torch code: own-modules.md
      - The command: command.md
      - Saving and resuming: checkpoints.md
      - Comparing and tuning: experiments.md
      - Coming from Stable-Baselines3: stable-baselines3.md
      - Exporting to ONNX: export.md
  - Your own parts:
      - Write a plugin: write-a-plugin.md
      - Testing a part: testing.md
      - Protocols: protocols.md
      - Backends: backends.md
  - Figures:
      - Results: results.md
      - Benchmarks: benchmarks.md
  - Reference:
      - Specs: spec-reference.md
      - API: api.md
      - Architecture: architecture.md
