# Ultralytics' settings that train a tiny network on the practice data, on a CPU and from scratch.
# They are too small for real data.
model: tiny-yolo.yaml
pretrained: false
device: cpu
amp: false
workers: 0
imgsz: 64
batch: 8
nbs: 8
epochs: 15
optimizer: AdamW
lr0: 0.005
warmup_epochs: 0
val: false
save: false
plots: false
mosaic: 0
scale: 0
translate: 0
hsv_h: 0
hsv_s: 0
hsv_v: 0
