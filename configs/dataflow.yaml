# labelmill convert --config configs/dataflow.yaml
sources: [gs://my-bucket/coco]
output: gs://my-bucket/records
beam:
  runner: DataflowRunner
  project: my-project
  region: europe-west4
  temp_location: gs://my-bucket/temp
  max_num_workers: 16
  # Without an image, labelmill sends itself as a wheel, which each worker installs as it starts.
  # sdk_container_image: europe-west4-docker.pkg.dev/my-project/images/labelmill-worker
