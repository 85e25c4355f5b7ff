"""Playing pairs of episodes, and storing them."""
