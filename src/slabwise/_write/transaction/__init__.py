"""Changes to one local file that happen in full or not at all."""
