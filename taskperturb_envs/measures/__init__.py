"""This package computes the statistics of stored pairs, with no words or pictures."""
