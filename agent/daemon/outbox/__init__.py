"""Keeps results and events until the broker has acknowledged them."""
