"""The host loops behind `run` and `train`."""
