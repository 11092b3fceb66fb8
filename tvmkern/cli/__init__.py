"""The `tvmkern` command, one module per subcommand."""
