"""Diagnosing a script that was written for upstream's worlds."""
