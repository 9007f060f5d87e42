"""What a run keeps on disk: its folder, checkpoints and results, their formats and their migrations."""
