task:
{% if evaluation %}
  annotation_file: {{ path("annotations/instances_%s.json" % evaluation) | yaml }}
{% endif %}
  model:
    num_classes: {{ num_classes }}
{% if masks %}
    include_mask: true
{% else %}
    # For Mask R-CNN, add include_mask: false
{% endif %}
{% for block, split in (("train", train), ("validation", evaluation)) if split %}
  {{ block }}_data:
    input_path: {{ pattern(split) | yaml }}
{% if raises_limit %}
    parser:
      max_num_instances: {{ object_limit }}
{% endif %}
{% endfor %}
