"""Rewrites a detector to do no work on the padding round a picture, or on empty scales."""
