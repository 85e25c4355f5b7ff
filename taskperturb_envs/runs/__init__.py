"""This package has a module for each command's run, and the plan and play that they share."""
