"""The Edge TPU."""
