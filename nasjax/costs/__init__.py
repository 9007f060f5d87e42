"""What a network costs, counted from its list of layers."""
