"""The peer of BONAS's encoder: the same GCN and the same training in PyTorch."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import torch
from torch import Tensor, nn

from nasjax.benchmarking.torch_setup import PEER_DEVICE, require_same
from nasjax.core.space import Graph
from nasjax.surrogates import GCN

_EPOCHS, _BATCH, _WIDTH, _DEPTH = 100, 128, 64, 4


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


def contender(encoder: GCN, types: int, graphs: Graph, accuracies: np.ndarray) -> Callable[[], None]:
    """Make a function that trains on the first graphs, and embeds them all. It is spared the regression."""
    count, (incoming, x) = len(accuracies), _tensors(jax.device_get(graphs), types)
    known, targets = jax.tree.map(lambda leaf: leaf[:count], graphs), torch.tensor(accuracies, device=PEER_DEVICE)
    variables, twin = encoder.init(jax.random.key(0), known), TorchGCN(types).to(PEER_DEVICE)
    for layer, linear in enumerate(twin.linears):
        linear.weight.data = torch.tensor(
            np.array(variables["params"][f"layer{layer}"]["kernel"]).T, device=PEER_DEVICE
        )
    embedded = encoder.apply(variables, known, jnp.ones(count, bool), mutable=["statistics"])[0]
    require_same("gcn", embedded, twin(incoming[:count], x[:count]))

    def peer() -> None:
        model = TorchGCN(types).to(PEER_DEVICE)
        optimiser = torch.optim.Adam(model.parameters(), 1e-3, fused=True)
        for rows in (rows for _ in range(_EPOCHS) for rows in torch.randperm(count).split(_BATCH)):
            optimiser.zero_grad()
            errors = torch.sigmoid(model.head(model(incoming[rows], x[rows]))[:, 0]) - targets[rows]
            (torch.expm1(targets[rows]) / (math.e - 1) * errors**2).mean().backward()
            optimiser.step()
        with torch.no_grad():
            for pair in zip(incoming.split(500), x.split(500), strict=True):
                model.eval()(*pair)

    return peer
