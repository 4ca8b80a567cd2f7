{% macro source(split) %}{image_dir: {{ path("images/" ~ split) | yaml }}, json_file: {{ path("annotations/instances_%s.json" % split) | yaml }}}{% endmacro %}
# For inference: classmap: {{ path("classmap.txt") | yaml }}
dataset:
  num_classes: {{ num_classes }}
{% if train %}
  train_data_sources:
    - {{ source(train) }}
{% endif %}
{% if evaluation %}
  val_data_sources:
    - {{ source(evaluation) }}
  test_data_sources:
    {{ source("test" if "test" in counts else evaluation) }}
{% endif %}
{% if raises_limit %}
model:
  num_queries: {{ object_limit }}
  num_select: {{ object_limit }}
{% endif %}
