{% set ending = {"detect": "", "segment": "-seg", "pose": "-pose"}[task] %}
yolo {{ task }} train data={{ path("data.yaml") | shell }} model=yolo11n{{ ending }}.pt{{ " max_det=%d" % object_limit if raises_limit else "" }}
