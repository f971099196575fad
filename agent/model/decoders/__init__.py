"""What the decoders of all families share."""
