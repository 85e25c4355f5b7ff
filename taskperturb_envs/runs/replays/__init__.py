"""This package finds the wins that `probe` and `pairs` replay."""
