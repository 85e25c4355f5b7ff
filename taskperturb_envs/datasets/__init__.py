"""This package makes training data from the demonstrator's episodes and from users' conversations."""
