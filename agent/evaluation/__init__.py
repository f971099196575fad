"""Measures a model on pictures whose right answers are known."""
