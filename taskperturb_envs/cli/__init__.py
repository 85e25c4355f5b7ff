"""This package is the `taskperturb` command, which only parses arguments and prints."""
