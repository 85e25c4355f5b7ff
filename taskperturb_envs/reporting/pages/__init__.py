"""A report's page, and the files that are written beside it."""
