"""Training batches: a pure sampler, and prefetching over the engine."""
