"""This package writes a report's page, and the files beside it."""
