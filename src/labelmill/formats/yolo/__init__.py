"""YOLO text labels, as Ultralytics, Roboflow and Darknet keep them."""
