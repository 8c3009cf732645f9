"""What every layer needs: errors, limits, settings, threads, and arithmetic on shapes and types."""
