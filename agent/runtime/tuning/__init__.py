"""Finds the fastest form of a model on this device."""
