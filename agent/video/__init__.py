"""Sources of frames, and what can be told from a frame without a model."""
