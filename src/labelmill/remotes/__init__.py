"""Labelling tools that a sync fetches from."""
