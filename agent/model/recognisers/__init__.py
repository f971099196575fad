"""Each recogniser knows the signature of one family of models."""
