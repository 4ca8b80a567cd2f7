# YOLO11's blocks, loss and head in a network that one thread trains in seconds.
nc: 2
# The first guesses must be near the shapes' size, or the loss can pass over a whole class.
reg_max: 4
backbone:
  - [-1, 1, Conv, [8, 3, 2]]
  - [-1, 1, Conv, [16, 3, 2]]
  - [-1, 1, Conv, [32, 3, 2]]
  - [-1, 1, C3k2, [32, False]]
head:
  - [[3], 1, Detect, [nc]]
