"""The operator's side of a push."""
