"""This package reads the action in a language model's reply."""
