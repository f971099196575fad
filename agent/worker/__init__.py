"""The process that owns the cameras and the interpreters."""
