"""Configuration, run folders, checkpoints and the host loops. Internal: use the names in nasjax."""
