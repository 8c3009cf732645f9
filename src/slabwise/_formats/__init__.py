"""File formats. Each presents a tree of Nodes, and a Layout for each array."""
