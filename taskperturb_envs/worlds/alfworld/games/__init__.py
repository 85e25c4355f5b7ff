"""ALFWorld's games come from a folder of real ones, or from generated rooms."""
