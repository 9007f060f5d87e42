"""What standalone C does on a microcontroller: its stages, their order and memory, and what that costs."""
