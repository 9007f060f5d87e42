"""Each script reproduces one table of the docs. Run them from the root, as `python -m experiments.NAME`."""
