"""How much of its operands a step of the Pallas kernels leaves alone.

A kernel is given every array that any lane might read or write, and a compiler's count charges it for all of them.
"""

from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from nasjax.benchmarking.setups import Setup
from nasjax.kernels.kinds import Kind
from nasjax.kernels.lowering import Context, Lowering
from nasjax.kernels.pallas.filters import Choice
from nasjax.kernels.pallas.program import Bank, Made, Recorder
from nasjax.kernels.pallas.tiles import Extent
from nasjax.networks.engines.engine import Pass
from nasjax.networks.engines.recorded import Recorded

_CELLS = 1000


def _size(extent: Extent) -> int:
    return extent.pixels * extent.channels * jnp.dtype(extent.precision).itemsize


def _of_bank(steps: list[Any], bank: Bank, choice: Choice) -> Iterator[Any]:
    """For each of its own launches, and for those that read its arrays. A `Choice` is of (cells, filters) arrays."""
    size, runs, is_separable = _size(bank.form.extent), choice.kind != Kind.ZEROS, choice.kind == Kind.DEPTHWISE
    sources = [(at, _size(steps[at].extent)) for at in bank.sources for _ in range(_count(steps, at))]

    def unread_sources(readers: np.ndarray) -> Any:
        reads = [
            readers & (choice.source <= place) & (place < choice.source + bank.form.joins)
            for place in range(len(sources))
        ]
        return sum(bytes_ * ~read.any(axis=1) for (_, bytes_), read in zip(sources, reads, strict=True))

    idle, unnormalised = (~runs).sum(axis=1), (choice.normalised == 0).sum(axis=1)
    continues = steps[bank.sources[0]].made == Made.HALFWAY
    yield unread_sources(runs) + size * idle
    if bank.form.may_be(Kind.DEPTHWISE):
        # It reads sources, raw outputs and gradients, and writes one gradient, or two if it continues.
        yield unread_sources(is_separable) + size * (unnormalised + idle * (1 + continues))
        yield size * ~(runs & (choice.continued == 0)).any(axis=1)
        if any(step[:2] == (Made.HALFWAY, (steps.index(bank),)) for step in steps):
            yield size * (choice.continued == 0).sum(axis=1)
    for at in () if continues else bank.sources:
        places = [place for place, (source, _) in enumerate(sources) if source == at]
        may_read = np.array([at in readable for readable in bank.readable])
        reads = runs & np.isin(choice.source, places)
        if bank.form.may_be(Kind.DEPTHWISE):
            yield size * (may_read & ~reads).sum(axis=1)
        else:
            yield size * ((may_read & ~(reads & (choice.normalised > 0))).sum(axis=1) + ~reads.any(axis=1))


def _count(steps: list[Any], at: int) -> int:
    values = steps[at]
    if values.made in (Made.GIVEN, Made.SUMMED):
        return 1
    return len(values.of) if values.made == Made.JOINED else sum(len(steps[bank].readable) for bank in values.of)


def unread_bytes(setup: Setup, lowering: Lowering) -> float:
    """For one lane, on average over random cells. An array counts as read if any block loads any of it."""
    network, programs = setup.task().sharing().network, list[Any]()

    class Noting(Recorded):
        def finish(self, values: list[Any]) -> list[Any]:
            recorders.append(self._recorder)
            return super().finish(values)

    def choices(arch: jax.Array) -> list[dict[int, jax.Array]]:
        contents = network._all_contents(arch)
        kernels = Context(lowering).kernels(setup.batch, channels_last=True)
        engine = Noting(Pass(network.init(jax.random.key(0), arch), contents, None, None, lowering, kernels))
        engine.finish([network._body(engine, network._stem(engine, kernels.from_images(setup.examples().images)))[0]])
        programs.extend(recorder.steps for recorder in recorders)
        return [recorder.operands.choices for recorder in recorders]

    recorders: list[Recorder] = []
    unread, chosen = np.zeros(_CELLS), jax.device_get(jax.jit(jax.vmap(choices))(setup.archs(_CELLS)))
    for steps, packed in zip(programs, chosen, strict=True):
        for at, step in enumerate(steps):
            if isinstance(step, Bank):
                unread += sum(_of_bank(steps, step, Choice.of(packed[at])))
            elif step.made == Made.SUMMED:
                # The sum reads the output of each filter that runs, and its gathering those with a batch norm.
                choice = Choice.of(packed[step.of[0]])
                read = (choice.kind != Kind.ZEROS).sum(axis=1) + choice.normalised.sum(axis=1)
                unread += _size(step.extent) * (2 * len(step.of) * choice.kind.shape[1] - read)
    return float(unread.mean())
