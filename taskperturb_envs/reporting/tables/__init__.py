"""This package sets a summary as tables, in CSV, LaTeX and Markdown."""
