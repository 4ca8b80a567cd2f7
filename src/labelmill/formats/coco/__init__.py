"""COCO: one JSON file a split."""
