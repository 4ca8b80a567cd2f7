"""Parquet, in Hugging Face's convention."""
