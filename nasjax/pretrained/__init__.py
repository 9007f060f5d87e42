"""From a published checkpoint to a graph, and its sub-networks with the weights that they inherit."""
