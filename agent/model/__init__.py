"""What a model means, and how to feed, run and read it."""
