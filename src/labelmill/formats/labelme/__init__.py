"""LabelMe's JSON."""
