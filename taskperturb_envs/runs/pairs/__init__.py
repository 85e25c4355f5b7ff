"""This package has the command `pairs`, which writes training data."""
