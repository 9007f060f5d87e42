"""A model as standalone C."""
