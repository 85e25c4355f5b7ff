"""Reference policies, and turning what a user names into a policy."""
