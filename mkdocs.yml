site_name: shardflow
site_description: Index folders of ML shards into a manifest; verify, diff, plan and resume from it
site_dir: build/site
# Pages are plain .html files, so the site can be read straight from the disk.
use_directory_urls: false

strict: true
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

hooks:
  - docs/hooks.py
exclude_docs: |
  /*.py
  __pycache__/
watch:
  - CHANGELOG.md
  - CONTRIBUTING.md
  - python

theme:
  name: material
  font: false # the default fonts are fetched from the network
  features:
    - content.code.copy
    - navigation.footer
    - navigation.indexes
    - toc.follow
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
    - media: "(prefers-color-scheme: dark)"
      scheme: slate
extra_css:
  - site.css

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - tables
  - toc:
      permalink: true
      toc_depth: 3
      # The same anchors as on GitHub, so that one link works in both places.
      slugify: !!python/object/apply:pymdownx.slugs.slugify {kwds: {case: lower}}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [python]
          options:
            # Only the source is read, so PyTorch need not be installed.
            allow_inspection: false
            extensions: [docs/docstrings.py]
            docstring_section_style: list
            docstring_options:
              returns_multiple_items: false
              returns_named_value: false
            filters: ["!^_", "^__(len|iter|getitem)__$"]
            inherited_members: true
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
            signature_crossrefs: true
            line_length: 80

nav:
  - Home: index.md
  - installing.md
  - tutorial.md
  - concepts.md
  - Guides:
      - guides/indexing.md
      - guides/inspecting.md
      - guides/verifying.md
      - guides/syncing.md
      - guides/ci.md
      - guides/planning.md
      - guides/checkpoints.md
      - guides/training.md
      - guides/pytorch.md
      - guides/converting.md
      - guides/pipelines.md
      - guides/writing.md
      - guides/stores.md
      - guides/clusters.md
      - guides/python.md
      - guides/upgrading.md
  - troubleshooting.md
  - Reference:
      - reference/commands.md
      - Python:
          - reference/python/index.md
          - reference/python/manifests.md
          - reference/python/plans.md
          - reference/python/checkpoints.md
          - reference/python/streams.md
          - reference/python/torch.md
          - reference/python/pipelines.md
          - reference/python/files.md
          - reference/python/expressions.md
          - reference/python/reports.md
          - reference/python/tools.md
          - reference/python/errors.md
      - reference/native.md
      - reference/conventions.md
      - reference/folders.md
      - reference/shard-formats.md
      - reference/scanning.md
      - reference/strategies.md
      - reference/streams.md
      - reference/pipelines.md
      - reference/outputs.md
      - reference/stores.md
      - reference/ray.md
      - reference/limits.md
  - File formats:
      - formats/manifest.md
      - formats/plan.md
      - formats/checkpoint.md
      - formats/seek.md
      - formats/stream-state.md
      - formats/results.md
  - performance.md
  - tested.md
  - architecture.md
  - contributing.md
  - changelog.md
