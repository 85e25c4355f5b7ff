"""This package has WebShop's pages, the moves between them, and the reward for a purchase."""
