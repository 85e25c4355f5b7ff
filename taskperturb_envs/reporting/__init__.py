"""This package presents results as findings, tables, figures and the HTML report."""
