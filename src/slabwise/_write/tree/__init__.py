"""The groups and arrays that a value becomes, with their attributes and coordinates, in any format."""
