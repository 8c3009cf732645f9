"""What stored numbers mean: their packing, units and coordinates, by CF, NeXus, GeoTIFF and OME."""
