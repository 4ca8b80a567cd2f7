# labelmill sync --config configs/sync-folder.yaml
# For a folder or zip that a tool exports to. `make demo` draws this one.
sources: [../build/demo/coco]
output: ../build/from-folder
keep: 3
deadline: 30m
