"""The task value, the `World` protocol, spaces and errors."""
