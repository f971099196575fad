"""Models that can be asked for by name."""
