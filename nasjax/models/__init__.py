"""Trained models: saving, loading and predicting."""
