"""This package draws a summary as figures, in SVG."""
