"""A network's latency as a sum of what its operations do, with prices that are fitted to measurements."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.optimize import nnls

from nasjax.costs.table import CONVOLUTIONS, Table
from nasjax.kernels.kinds import Kind


def _in_tiles(channels: Any, tile: int) -> Any:
    return (channels + tile - 1) // tile * tile


def work_of(table: Table) -> list[Any]:
    """Vector code works on whole tiles of channels, and a microcontroller on single ones, so both are counted."""
    dense, depthwise = (table.having(kind) * table.after for kind in CONVOLUTIONS)
    tiled, others = _in_tiles(table.outputs, 16), table.present - table.having(*CONVOLUTIONS, Kind.LINEAR)
    terms = (
        table.present,
        dense * table.taps * table.inputs * table.outputs,
        dense * table.taps * _in_tiles(table.inputs, 8) * tiled,
        dense * table.taps * tiled,
        dense * tiled,
        depthwise * table.taps * table.outputs,
        depthwise * table.taps * tiled,
        depthwise * tiled,
        # In ONNX Runtime, depthwise layers are slow at such widths, and have a cost for each weight.
        depthwise * table.taps * table.outputs * (table.outputs % 4 > 0),
        table.having(Kind.DEPTHWISE) * table.taps * table.outputs,
        others * table.before * table.inputs,
        others * table.before,
        table.having(Kind.SPECTROGRAM) * table.after * table.taps * table.inputs,
    )
    return [1.0, *(term.sum() for term in terms)]


def latency(table: Table, prices: Sequence[float]) -> Any:
    """Work without a price is free."""
    return sum(price * work for price, work in zip(prices, work_of(table), strict=False))


def fit_prices(tables: Sequence[Table], seconds: Sequence[float]) -> tuple[float, ...]:
    """None is negative, so a wider network is never predicted to be quicker. The error is relative."""
    work = np.array([work_of(table) for table in tables]) / np.array(seconds)[:, None]
    units = np.maximum(work.max(axis=0), 1e-30)
    return tuple(float(f"{price:.4g}") for price in nnls(work / units, np.ones(len(work)))[0] / units)
