"""Checks of a machine: whether nasjax computes the right numbers on it, repeatably, and how fast."""
