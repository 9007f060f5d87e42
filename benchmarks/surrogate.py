"""BONAS's encoder beside the same in PyTorch, and what `bonas-plus` costs."""

import functools
import math
import resource
import time
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import torch
from torch import Tensor, nn

import nasjax
from benchmarks.timing import PEER_DEVICE, Row, interleaved, require_same, row, timed
from nasjax import searchers, surrogates
from nasjax.data import Table
from nasjax.spaces import NB201, NASNet
from nasjax.spaces.subsets import Listed

_TRAINING, _POOL, _EPOCHS, _BATCH, _WIDTH, _DEPTH = 1000, 10_000, 100, 128, 64, 4


class TorchGCN(nn.Module):
    def __init__(self, types: int) -> None:
        super().__init__()
        self.linears = nn.ModuleList(
            nn.Linear(_WIDTH if layer else types + 1, _WIDTH, bias=False) for layer in range(_DEPTH)
        )
        self.norms = nn.ModuleList(nn.BatchNorm1d(_WIDTH) for _ in range(_DEPTH))
        self.head = nn.Linear(_WIDTH, 1)

    def forward(self, incoming: Tensor, x: Tensor) -> Tensor:
        for linear, norm in zip(self.linears, self.norms, strict=True):
            x = torch.relu(norm(linear(incoming @ x).flatten(0, 1))).unflatten(0, x.shape[:2])
        return x[:, -1]


def _tensors(graphs: Any, types: int) -> list[Tensor]:
    edges = np.pad(graphs.edges, [(0, 0), (0, 1), (0, 1)]).astype(np.float32)
    edges[:, :-1, -1] = 1
    kinds = np.pad(graphs.types, [(0, 0), (0, 1)], constant_values=types)
    arrays = edges.swapaxes(1, 2) + np.eye(edges.shape[1]), np.eye(types + 1)[kinds]
    return [torch.tensor(values, dtype=torch.float32, device=PEER_DEVICE).contiguous() for values in arrays]


def gcn() -> Iterator[Row]:
    """Train the encoder on 1,000 NASNet cells, and embed and score 10,000."""
    space, types = NASNet(), len(NASNet().node_types)
    graphs = jax.jit(jax.vmap(lambda key: space.graph(space.sample(key))))(jax.random.split(jax.random.key(0), _POOL))
    known, encoder = jax.tree.map(lambda leaf: leaf[:_TRAINING], graphs), surrogates.GCN(types)
    accuracies = np.random.default_rng(0).uniform(0.8, 0.95, _TRAINING).astype(np.float32)
    (incoming, x), targets = _tensors(jax.device_get(graphs), types), torch.tensor(accuracies, device=PEER_DEVICE)

    variables, twin = encoder.init(jax.random.key(0), known), TorchGCN(types).to(PEER_DEVICE)
    for layer, linear in enumerate(twin.linears):
        linear.weight.data = torch.tensor(
            np.array(variables["params"][f"layer{layer}"]["kernel"]).T, device=PEER_DEVICE
        )
    embedded = encoder.apply(variables, known, jnp.ones(_TRAINING, bool), mutable=["statistics"])[0]
    require_same("gcn", embedded, twin(incoming[:_TRAINING], x[:_TRAINING]))

    @jax.jit
    def ours(graphs: Any, known: Any, accuracies: Any) -> Any:
        features = surrogates.embed(
            encoder, surrogates.fit_encoder(encoder, jax.random.key(0), known, accuracies), graphs
        )
        posterior = surrogates.fit_sigmoid_regression(features[:_TRAINING], accuracies)
        return surrogates.upper_confidence_bound(
            *surrogates.analytic_moments(*surrogates.predict_regression(posterior, features))
        )

    def peer() -> None:
        """It is spared the regression."""
        model = TorchGCN(types).to(PEER_DEVICE)
        optimiser = torch.optim.Adam(model.parameters(), 1e-3, fused=True)
        for rows in (rows for _ in range(_EPOCHS) for rows in torch.randperm(_TRAINING).split(_BATCH)):
            optimiser.zero_grad()
            errors = torch.sigmoid(model.head(model(incoming[rows], x[rows]))[:, 0]) - targets[rows]
            (torch.expm1(targets[rows]) / (math.e - 1) * errors**2).mean().backward()
            optimiser.step()
        with torch.no_grad():
            for pair in zip(incoming.split(500), x.split(500), strict=True):
                model.eval()(*pair)

    nodes = x.shape[1]
    macs = (
        nodes
        * ((types + 1) * (nodes + _WIDTH) + (_DEPTH - 1) * _WIDTH * (nodes + _WIDTH))
        * (3 * _EPOCHS * _TRAINING + _POOL)
    )
    yield row("gcn", interleaved({"ours": lambda: ours(graphs, known, accuracies), "torch": peer}), macs)


def history() -> Iterator[Row]:
    """One round of `bonas-plus` on NASNet, with a pool of 10,000."""
    searcher, rng = searchers.bonas_plus(NASNet()), np.random.default_rng(0)
    for trials in (1000, 10_000):
        archs = rng.integers(0, searcher.space.sizes, (trials, len(searcher.space.sizes)))
        batch = searchers.Batch(jnp.asarray(archs), jnp.ones(trials, bool))
        state = searcher.tell(
            searcher.init(jax.random.key(0)), batch, (archs[:, ::2] < 2).sum(axis=1) + rng.normal(size=trials)
        )
        seconds = np.median(interleaved({"ours": functools.partial(searcher.ask, state)})["ours"])
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
        yield {"name": f"history-{trials}", "seconds": float(seconds), "peer_seconds": None, "gigabytes": peak}


def stalls() -> Iterator[Row]:
    """The slowest round of `bonas-plus` on NASNet: at its start, up to 256 trials, and when it is made again."""

    def rounds(count: int) -> list[float]:
        began, searcher, seconds = time.perf_counter(), searchers.bonas_plus(NASNet()), []
        state = searcher.init(jax.random.key(0))
        for _ in range(count):
            batch, state = searcher.ask(state)
            state = searcher.tell(state, batch, (np.asarray(batch.archs) == 3).sum(axis=1))
            seconds.append(time.perf_counter() - began)
            began = time.perf_counter()
        return seconds

    (first, *later), again = rounds(51), rounds(2)
    for name, seconds in {"first": first, "later": max(later), "usual": np.median(later), "again": max(again)}.items():
        yield {"name": f"stall-{name}", "seconds": float(seconds), "peer_seconds": None}


def table_search() -> Iterator[Row]:
    """100 evaluations by `bonas-plus`, of a table of NAS-Bench-201's size, once compiled."""
    space = Listed(NB201(), np.indices((5,) * 6).reshape(6, -1).T)
    table = Table("random", space, list(map(space.format, space.rows)), {}, [])
    scores = (space.rows == 3).sum(axis=1) + np.random.default_rng(0).normal(size=len(space.rows))
    search = nasjax.compose(searchers.bonas_plus(space), nasjax.evaluators.table(table))
    times = [
        timed(functools.partial(nasjax.run, search, scores, key=jax.random.key(seed), budget=100)) for seed in range(4)
    ]
    yield {
        "name": "table-search",
        "seconds": float(np.median(times[1:])),
        "peer_seconds": None,
        "compile_seconds": times[0],
    }
