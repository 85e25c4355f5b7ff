"""This package serves the worlds over HTTP, in other projects' protocols, with no game logic."""
