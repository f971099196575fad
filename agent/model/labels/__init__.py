"""A model's labels: where they are found, how they are read, and which class each names."""
