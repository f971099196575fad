"""Runs model files, on the CPU or an Edge TPU, without knowing what they mean."""
