"""What a reference set may ask for. docs/limits.md lists these."""

MOST_REFERENCES = 2**26  # in JSON, listed or generated
MOST_TEXT_BYTES = 2**33  # of JSON, once it is decompressed or generated
MOST_HELD_BYTES = 2**30  # of names, sources and embedded data; in Parquet, of one partition
MOST_NAME_BYTES = 2**13  # of a key, a URL or a template
MOST_GENERATORS = 2**16
MOST_PARTITION_ROWS = 2**24
