"""This package has the one Gymnasium environment, its wrappers, vector support and registration."""
