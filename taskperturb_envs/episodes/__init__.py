"""All that happens to an episode: playing it, keeping many at once, its log, pairing and labelling."""
