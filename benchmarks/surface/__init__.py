"""Every public call, on a tiny and a large input, beside what its users would otherwise run."""
