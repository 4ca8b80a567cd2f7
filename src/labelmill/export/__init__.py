"""The steps of a conversion as plain functions: spool, plan, write shards, publish."""
