"""Time and peak memory beside peers, in one run: `python -m benchmarks [WORD ...]`. Linux only."""
