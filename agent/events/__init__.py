"""From findings to tracks, events, summaries and pictures."""
