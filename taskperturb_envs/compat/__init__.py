"""This package offers other projects' interfaces over our environment, with no game logic."""
