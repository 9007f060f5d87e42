"""Time and memory, beside eager PyTorch in the same run: `python -m benchmarks [--json FILE] [CASE ...]`."""
