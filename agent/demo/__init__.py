"""The demonstration: an embedded broker and sample pictures."""
