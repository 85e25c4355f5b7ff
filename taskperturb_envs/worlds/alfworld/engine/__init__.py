"""This package plays one ALFWorld game, in our simulator or in TextWorld."""
