# The tools are those of the lint extra, so that hooks and CI agree.
repos:
  - repo: local
    hooks:
      - id: ruff
        name: ruff
        entry: ruff check --fix
        language: system
        types: [python]
      - id: ruff-format
        name: ruff format
        entry: ruff format
        language: system
        types: [python]
      - id: mypy
        name: mypy
        entry: mypy skuot
        language: system
        files: ^skuot/
        pass_filenames: false
      - id: imports
        name: import rules
        entry: lint-imports
        language: system
        files: ^skuot/
        pass_filenames: false
