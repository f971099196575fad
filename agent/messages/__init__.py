"""The wire contract: topics and typed payloads."""
