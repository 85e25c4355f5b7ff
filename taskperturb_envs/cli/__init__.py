"""The `taskperturb` command: argument parsing and printing only."""
