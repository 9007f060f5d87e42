"""Searching your own Flax module: choice points to put in it, and the network and the task that follow from it."""

from nasjax.modules.network import Network
from nasjax.modules.points import Input, OneOf, Repeat, Width
from nasjax.modules.task import Splits, Task, Trained

__all__ = ["Input", "Network", "OneOf", "Repeat", "Splits", "Task", "Trained", "Width"]
