"""What a model is: one graph of layers, from the raw input to the answer."""
