"""This package diagnoses a script that was written for upstream's worlds."""
