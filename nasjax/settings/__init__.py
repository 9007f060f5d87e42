"""The configuration of a command, and its presets."""
