"""This package calls language models behind an OpenAI-compatible server."""
