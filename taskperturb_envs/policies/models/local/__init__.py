"""This package runs language models whose weights are in this process."""
