site_name: flce
site_dir: build/site
use_directory_urls: false
strict: true
exclude_docs: "*.py"
theme:
  name: readthedocs
  highlightjs: false # It would be fetched from another host.
extra_css: [site.css]
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
nav:
  - index.md
  - Guides:
      - guides/paying.md
      - guides/board.md
      - guides/ledger.md
      - guides/summaries.md
      - guides/deployment.md
      - guides/recordings.md
      - guides/comparing.md
      - guides/python.md
  - Reference:
      - reference/commands.md
      - reference/names.md
      - reference/python.md
      - reference/sources.md
      - reference/data.md
      - reference/other-data.md
      - reference/models.md
      - reference/recordings.md
      - reference/methods.md
      - reference/uncertainty.md
      - reference/plugins.md
      - reference/results.md
      - reference/tracking.md
      - reference/studies.md
      - reference/live.md
      - reference/disclosure.md
      - reference/scaling.md
      - reference/architecture.md
  - Measured results:
      - measured/shares.md
      - measured/methods.md
      - measured/cheating.md
      - measured/papers.md
      - measured/speed.md
  - contributing.md
