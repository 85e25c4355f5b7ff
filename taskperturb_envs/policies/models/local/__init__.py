"""Language models whose weights are in this process."""
