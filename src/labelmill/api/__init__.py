"""The functions that the package offers, one a file."""
