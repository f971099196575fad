"""One file for each family of models: how it is recognised, and how it is decoded."""
