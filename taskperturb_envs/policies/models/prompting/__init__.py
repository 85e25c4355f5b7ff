"""This package words a turn as a prompt for a language model."""
