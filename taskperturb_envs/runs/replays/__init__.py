"""The won episodes that `probe` and `pairs` replay: the demonstrator's, a stored run's, or a user's."""
