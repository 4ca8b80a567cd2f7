"""The steps of a conversion as plain functions: plan, write shards, publish."""
