"""The TFLite file format: reading, building and rewriting graphs."""
