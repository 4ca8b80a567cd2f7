"""Labels against a model's predictions: its AP, and the labels that are likely wrong."""
