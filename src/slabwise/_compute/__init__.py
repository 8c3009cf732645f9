"""Calculating: expressions that are evaluated on demand, and reductions."""
