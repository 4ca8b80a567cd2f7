# labelmill convert --config configs/minio.yaml
# Credentials come from AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY.
sources: [s3://my-bucket/voc.zip]
output: s3://my-bucket/records
storage_options:
  s3:
    endpoint_url: http://localhost:9000
