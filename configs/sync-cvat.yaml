# CVAT_ACCESS_TOKEN=... labelmill sync --config configs/sync-cvat.yaml
cvat:
  url: https://cvat.example.com
  organization: my-team
  project: 12
  only_completed: true
output: ../build/from-cvat
keep: 3
deadline: 4h
