"""This package has the three built-in worlds."""
