"""What further cores give: to a search, and to processes of plain arithmetic. It needs Linux's `sched_setaffinity`."""

import os
import subprocess
import sys
from collections.abc import Iterator
from typing import Any

_ARITHMETIC = """
import time, numpy as np
x, ends, count = np.ones((192, 192), "f"), time.monotonic() + 4, 0
while time.monotonic() < ends:
    x @ x
    count += 1
print(count)
"""
#: It prints the seconds of the rounds after the first, which compiles.
_SEARCH = """
import sys, time, jax, nasjax
from nasjax.training import Classification, Recipe
data, space = nasjax.data.load_images("digits"), nasjax.spaces.NASNet()
network = nasjax.networks.NASNetNetwork(space=space, channels=8, cells=1, classes=10, input_shape=data.shape)
recipe = Recipe(steps={"alone": 120, "shared": 400}[sys.argv[1]], method="muon", rate=0.04)
evaluator, ends = getattr(nasjax.evaluators, sys.argv[1])(Classification(network, batch_size=32), recipe), []
search = nasjax.compose(nasjax.searchers.random(space, batch=8), evaluator)
nasjax.run(search, data, key=jax.random.key(0), budget=32, callback=lambda trial: ends.append(time.monotonic()))
print(ends[-1] - ends[0])
"""


def _on(groups: list[list[int]], code: str, *arguments: str) -> list[float]:
    """A process on each group of cores, all at once."""
    options: dict[str, Any] = {"stdout": subprocess.PIPE, "env": os.environ | {"OPENBLAS_NUM_THREADS": "1"}}
    processes = [
        subprocess.Popen(
            [sys.executable, "-c", f"import os; os.sched_setaffinity(0, {group})\n{code}", *arguments], **options
        )
        for group in groups
    ]
    return [float(process.communicate()[0]) for process in processes]


def cores() -> Iterator[dict[str, Any]]:
    """The peer's column is one core."""
    every = sorted(os.sched_getaffinity(0))
    one, several = (sum(_on([[core] for core in own], _ARITHMETIC)) for own in (every[:1], every))
    yield {"name": f"cores-{len(every)}-arithmetic", "seconds": 4 / several, "peer_seconds": 4 / one}
    for evaluator in ("alone", "shared"):
        (one,), (several,) = (_on([own], _SEARCH, evaluator) for own in (every[:1], every))
        yield {"name": f"cores-{len(every)}-{evaluator}", "seconds": several, "peer_seconds": one}
