"""Files that hold named arrays and nothing else. None can change in place, so a new one replaces the old."""
