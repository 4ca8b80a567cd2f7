"""What users call: the subcommands, the public functions and the report."""
