"""Keys, normalised into values that know nothing of files or chunks."""
