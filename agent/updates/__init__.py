"""The device's side of a push."""
