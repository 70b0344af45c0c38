# Only python, pip and a pip section, so that MLflow's conda, uv and virtualenv managers can all read it.
name: flce
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.11
  - pip
  - pip:
      - torch==2.13.0
      - .
