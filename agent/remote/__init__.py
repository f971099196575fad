"""Signed requests to one device, and its encrypted replies."""
