"""Where ALFWorld's games come from: a folder of real ones, or generated rooms."""
