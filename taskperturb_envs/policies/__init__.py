"""This package holds the reference policies, and turns what a user names into a policy."""
