"""The one Gymnasium environment, its wrappers, vector support and registration."""
