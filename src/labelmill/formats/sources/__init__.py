"""Locating and listing sources, and matching annotations to images and splits."""
