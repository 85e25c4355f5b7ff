"""Wording a turn for a language model."""
