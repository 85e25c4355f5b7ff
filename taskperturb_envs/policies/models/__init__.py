"""This package makes policies of language models, whether they are local or behind a server."""
