"""The package's functions and the work behind its commands, one a file."""
