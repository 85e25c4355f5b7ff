"""This package has the task value, `World` and its roles, the types of results, spaces and errors."""
