"""Rewrites of uint8 graphs that compute the same thing on faster kernels."""
