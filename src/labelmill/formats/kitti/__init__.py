"""KITTI: one text file an image."""
