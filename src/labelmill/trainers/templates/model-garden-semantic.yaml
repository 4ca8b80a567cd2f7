task:
  model:
    num_classes: {{ num_classes }}
  losses:
    ignore_label: 255
{% for block, split in (("train", train), ("validation", evaluation)) if split %}
  {{ block }}_data:
    input_path: {{ pattern(split) | yaml }}
{% endfor %}
