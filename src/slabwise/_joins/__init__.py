"""Many arrays, or many files, as one: lists of files, `concat` and `stack`, and patterns."""
