"""The subcommands. Each is a function of its name that takes the parsed arguments and returns the exit status."""
