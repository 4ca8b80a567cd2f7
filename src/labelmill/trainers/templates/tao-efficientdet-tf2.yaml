dataset:
  num_classes: {{ num_classes }}
  max_instances_per_image: {{ object_limit + 1 }}
  skip_crowd_during_training: true
{% if train %}
  train_tfrecords: [{{ pattern(train) | yaml }}]
{% endif %}
{% if evaluation %}
  val_tfrecords: [{{ pattern(evaluation) | yaml }}]
  val_json_file: {{ path("annotations/instances_%s.json" % evaluation) | yaml }}
evaluate:
  # Keep batch_size at or below this.
  num_samples: {{ counts[evaluation].images }}
{% endif %}
{% if train in counts %}
train:
  num_examples_per_epoch: {{ counts[train].images }}
{% endif %}
