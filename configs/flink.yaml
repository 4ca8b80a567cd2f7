# labelmill convert --config configs/flink.yaml
# Each task manager has a Beam worker pool beside it, with labelmill[s3] installed.
sources: [s3://my-bucket/coco]
output: s3://my-bucket/records
beam:
  runner: FlinkRunner
  flink_version: "1.20"
  flink_master: flink-jobmanager:8081
  parallelism: 16
  sdk_worker_parallelism: 4
  environment_type: EXTERNAL
  environment_config: localhost:50000
