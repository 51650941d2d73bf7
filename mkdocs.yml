site_name: torchmetrics_frontier
site_description: Evaluate generative models while they train.
use_directory_urls: false # so that the site also opens from a folder
exclude_docs: "*.py"
extra_css: [site.css]
hooks: [docs/root_pages.py]
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false # it would be fetched from another site
  palette:
    - { media: "(prefers-color-scheme: light)", scheme: default }
    - { media: "(prefers-color-scheme: dark)", scheme: slate }
  features: [content.code.copy, navigation.footer, navigation.sections]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: { permalink: true }

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            heading_level: 2
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_bases: false
            show_labels: false
            separate_signature: true
            docstring_section_style: list
            docstring_options: { warn_missing_types: false, ignore_init_summary: true }
            extensions: [docs/docstring_examples.py]
            filters: ["!^_"]

nav:
  - Home: index.md
  - Tutorial: tutorial.md
  - Recipes:
      - Diffusion with EMA: recipes/diffusion.md
      - Language models: recipes/language-models.md
      - Restoration: recipes/restoration.md
      - Video and time series: recipes/video-and-series.md
      - Tables: recipes/tables.md
      - Trainer and Accelerate: recipes/hugging-face.md
      - Moving from FID: recipes/from-fid.md
      - Moving from mauve-text: recipes/from-mauve-text.md
  - Topics:
      - Choosing and reading: guide.md
      - Comparing models: comparing.md
      - Conditions and copies: conditions-and-copies.md
      - Findings in words: explaining.md
      - Rows that belong together: groups.md
      - Features: features.md
      - Lightning: lightning.md
      - GILBO: gilbo.md
      - Limits: limits.md
  - API:
      - Metrics: api/metrics.md
      - Functions: api/functional.md
      - Reports: api/reports.md
      - Comparing and features: api/comparing.md
      - Callback and plots: api/callback-and-plots.md
  - Background:
      - Mathematics: mathematics.md
      - Results: results.md
      - Architecture: architecture.md
      - Contributing: contributing.md
      - Changelog: changelog.md
