"""How a picture becomes a model's input."""
