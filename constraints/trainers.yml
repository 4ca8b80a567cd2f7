# What .envs/trainers takes from conda-forge.
dependencies:
  - python=3.11
  - pytorch-cpu=2.13.0
  - torchvision=0.28.0=cpu*
