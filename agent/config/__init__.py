"""Typed settings, their loading, and the pushed overlay."""
