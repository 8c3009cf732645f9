"""One array to be written, whatever it comes from and wherever it goes: its blocks, casts and chunks."""
