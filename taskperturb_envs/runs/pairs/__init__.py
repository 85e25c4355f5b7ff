"""The command `pairs`, which writes training data."""
