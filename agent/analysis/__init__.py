"""A frame in, findings out."""
