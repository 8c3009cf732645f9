"""Seeded mutations of inputs for each of our parsers. `scripts/fuzz` runs them, and docs/limits.md says how."""
