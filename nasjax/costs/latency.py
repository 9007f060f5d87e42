"""A network's latency as a sum of what its operations do, with prices that are fitted to measurements."""

from collections.abc import Sequence

import numpy as np
import scipy

from nasjax.costs.table import CONVOLUTIONS, Row, Table
from nasjax.kernels.kinds import Kind


def _in_tiles(channels: int, tile: int) -> int:
    return (channels + tile - 1) // tile * tile


def _work_of_step(row: Row) -> tuple[int, ...]:
    """Vector code works on whole tiles of channels, and a microcontroller on single ones, so both are counted."""
    dense, depthwise = (row.after if row.kind == kind else 0 for kind in CONVOLUTIONS)
    tiled, is_other = _in_tiles(row.outputs, 16), row.kind not in (*CONVOLUTIONS, Kind.LINEAR)
    return (
        1,
        dense * row.taps * row.inputs * row.outputs,
        dense * row.taps * _in_tiles(row.inputs, 8) * tiled,
        dense * row.taps * tiled,
        dense * tiled,
        depthwise * row.taps * row.outputs,
        depthwise * row.taps * tiled,
        depthwise * tiled,
        # In ONNX Runtime, depthwise layers are slow at such widths, and have a cost for each weight.
        depthwise * row.taps * row.outputs * (row.outputs % 4 > 0),
        (row.kind == Kind.DEPTHWISE) * row.weights,
        is_other * row.before * row.inputs,
        is_other * row.before,
        (row.kind == Kind.SPECTROGRAM) * row.after * row.taps * row.inputs,
    )


def work_of(table: Table) -> list[float]:
    return [1.0, *np.sum([_work_of_step(row) for row in table], axis=0, dtype=float)]


def latency(table: Table, prices: Sequence[float]) -> float:
    """Work without a price is free."""
    return sum(price * work for price, work in zip(prices, work_of(table), strict=False))


def fit_prices(tables: Sequence[Table], seconds: Sequence[float]) -> tuple[float, ...]:
    """None is negative, so a wider network is never predicted to be quicker. The error is relative."""
    work = np.array([work_of(table) for table in tables]) / np.array(seconds)[:, None]
    units = np.maximum(work.max(axis=0), 1e-30)
    return tuple(float(f"{price:.4g}") for price in scipy.optimize.nnls(work / units, np.ones(len(work)))[0] / units)
