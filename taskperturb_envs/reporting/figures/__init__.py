"""A summary as figures, in SVG."""
