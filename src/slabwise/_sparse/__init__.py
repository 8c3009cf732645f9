"""Sparse matrices, and the other groups that anndata stores in place of one array."""
