"""This package has the validity rules, judged by playing the environment."""
