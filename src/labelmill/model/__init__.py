"""The schema that stands between every reader and every writer."""
