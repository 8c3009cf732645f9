"""Open files and arrays, followed from one version to the next."""
