"""This package reads users' files, writes ours safely, and fetches data."""
