"""This package has the types of what the package returns and stores. Each is a plain dictionary."""
