"""Output tensors to findings, one decoder per model family."""
