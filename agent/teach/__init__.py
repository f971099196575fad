"""Training a classifier head from a few pictures."""
