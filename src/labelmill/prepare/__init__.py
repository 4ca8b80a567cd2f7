"""Between reading and writing: repairs, classes, splits and shards."""
