"""Files and images, wherever they are. The only package that imports fsspec."""
