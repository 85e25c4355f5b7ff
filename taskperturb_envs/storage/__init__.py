"""This package keeps a run's folder: its manifest, its rows, and the journal that lets it resume."""
