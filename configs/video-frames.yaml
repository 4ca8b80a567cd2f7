# labelmill convert SOURCE -o OUTPUT --config configs/video-frames.yaml
# For frames named like clip07_000123.jpg: a clip never lands on both sides of the split.
group_by: '([^/]+)_\d+\.\w+$'
val_split: 15%
test_split: 10%
drop_empty: true
