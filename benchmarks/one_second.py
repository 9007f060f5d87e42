"""A trial for `workers.py`, apart from it so that a worker's process has little to import."""

import time


def one_second(choices: dict[str, int]) -> float:
    time.sleep(1)
    return sum(choices.values())
