# labelmill convert --config configs/coco-mask-rcnn.yaml
# Paths count from this file. `make demo` draws the source.
sources: [../build/demo/coco]
output: ../build/mask-rcnn
trainer: tao-mask-rcnn
missing_masks: drop
val_split: 20%
shards: 8
