"""The benchmarks of the core. The modules whose names begin with `torch` need PyTorch, and hold the peers."""
