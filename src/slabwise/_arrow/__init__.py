"""Arrow columns and record batches on any device. pyarrow is imported only when one is used."""
