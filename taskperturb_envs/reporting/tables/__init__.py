"""A summary as tables, in CSV, LaTeX and Markdown."""
