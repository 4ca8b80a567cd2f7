"""One module a subcommand. Each imports the library only when it runs."""
