"""Seeded mutations of inputs for each of our parsers. `scripts/fuzz` runs them."""
