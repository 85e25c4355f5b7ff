site_name: taskperturb-envs
site_description: ALFWorld, ScienceWorld and WebShop with the task swapped, corrupted or reworded

theme:
  name: material
  font: false # Otherwise each page would fetch its fonts from a third party.
  features: [content.code.copy, navigation.sections]

nav:
  - index.md
  - Tutorial:
      - tutorial/tutorial.md
  - How-to:
      - how-to/is-my-model-insensitive.md
      - how-to/diagnose-a-script.md
      - how-to/fix-training-data.md
      - how-to/train-with-rl.md
      - how-to/paper-table.md
      - how-to/reproduce-the-paper.md
      - how-to/protocols.md
      - how-to/agents.md
      - how-to/task-files.md
      - how-to/other-environments.md
      - how-to/extending.md
      - how-to/verl-agent.md
  - Reference:
      - reference/environment.md
      - reference/perturbations.md
      - reference/alfworld.md
      - reference/scienceworld.md
      - reference/webshop.md
      - reference/measures.md
      - reference/reports.md
      - reference/models.md
      - reference/servers.md
      - reference/runs.md
      - reference/drop-ins.md
      - reference/pairs.md
      - reference/conversations.md
      - reference/training.md
      - reference/grpo.md
      - reference/batches.md
      - reference/serving.md
      - reference/formats.md
      - reference/glossary.md
      - reference/api.md
      - reference/benchmarks.md
  - Explanation:
      - explanation/validity.md
      - explanation/study.md
      - explanation/architecture.md

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - pymdownx.superfences
  - toc: {permalink: true}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            heading_level: 3
            members_order: source
            show_if_no_docstring: true
            show_root_full_path: false
            show_root_heading: true
            show_signature_annotations: true
            separate_signature: true
            show_source: false
            filters: ["!^_"]
