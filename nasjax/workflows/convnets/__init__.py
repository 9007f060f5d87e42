"""The procedures for whole networks, where time is what is shared out."""
