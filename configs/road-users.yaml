# labelmill convert SOURCE... -o OUTPUT --config configs/road-users.yaml
# Merges sources that name their classes differently, such as KITTI, VOC and COCO.
map:
  Car: car
  Van: car
  Pedestrian: person
  Person_sitting: person
classes: [car, person]
max_errors: 0.5%
