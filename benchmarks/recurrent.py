"""The language model's supernet step beside the same in eager PyTorch."""

import functools
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
import torch
from torch import Tensor, nn

from nasjax.benchmarking.timing import Row, interleaved, row
from nasjax.benchmarking.torch_setup import PEER_DEVICE, require_same
from nasjax.networks import RecurrentNetwork
from nasjax.spaces import Recurrent
from nasjax.training import LanguageModelling, Recipe, alone_step, supernet_step
from nasjax.training.language import TextBatch

_HIDDEN, _WORDS, _BATCH, _LENGTH, _STEPS = 128, 2000, 32, 35, 16
_ACTIVATIONS = (torch.tanh, torch.relu, lambda x: x, torch.sigmoid)


class TorchSupernet(nn.Module):
    def __init__(self, weights: Any) -> None:
        super().__init__()
        self.embedding, self.offset = (
            nn.Parameter(torch.tensor(weights["words"][name])) for name in ("embedding", "offset")
        )
        self.inputs, self.nodes = (
            nn.ParameterList(map(torch.tensor, weights["cell"][name])) for name in ("input", "nodes")
        )

    def forward(self, arch: np.ndarray, tokens: Tensor, hidden: Tensor, masks: Tensor) -> Tensor:
        pairs, outputs = arch.reshape(-1, 2).tolist(), []
        kernels = [
            self.nodes[4 * (1 + node * (node - 1) // 2 + source if node else 0) + choice]
            for node, (choice, source) in enumerate(pairs)
        ]
        leaves = sorted(set(range(len(pairs))) - {source for _, source in pairs[1:]})
        for driven in (nn.functional.embedding(tokens, self.embedding) * masks[0]) @ self.inputs[pairs[0][0]]:
            states: list[Tensor] = []
            for kernel, (choice, source) in zip(kernels, pairs, strict=True):
                read = states[source] if states else hidden
                update, gate = (read @ kernel if states else torch.addmm(driven, hidden * masks[1], kernel)).chunk(2, 1)
                state = torch.lerp(read, _ACTIVATIONS[choice](update), torch.sigmoid(gate))
                states.append(state * state.square().mean(1, keepdim=True).clamp(min=1).rsqrt())
            hidden = torch.stack([states[leaf] for leaf in leaves]).mean(0)
            outputs.append(hidden)
        return nn.functional.linear(torch.stack(outputs) * masks[2], self.embedding, self.offset)


def step() -> Iterator[Row]:
    network, rng = (
        RecurrentNetwork(space=Recurrent(), hidden=_HIDDEN, vocabulary=_WORDS, shared=True),
        np.random.default_rng(0),
    )
    archs = rng.integers(0, network.space.sizes, (_STEPS, len(network.space.sizes)), np.int32)
    tokens, masks = (
        rng.integers(0, _WORDS, (_LENGTH + 1, _BATCH)),
        (rng.random((3, _BATCH, _HIDDEN)) > 0.4) / np.float32(0.6),
    )
    recipe = Recipe(steps=10**6, rate=1, momentum=0, clip=0.25, weight_decay=1e-7)
    functions = supernet_step(LanguageModelling(network, batch_size=_BATCH, length=_LENGTH), recipe.optimiser())
    state = functions.init(jax.random.key(0), 1)
    batch = jax.device_put(TextBatch(tokens[:-1].T, tokens[1:].T, masks.swapaxes(0, 1)))  # type: ignore[arg-type]

    model = TorchSupernet(jax.device_get(state.weights)).to(PEER_DEVICE)
    optimiser = torch.optim.SGD(model.parameters(), 1, weight_decay=1e-7, foreach=True)
    words, factors, hidden = (torch.tensor(x, device=PEER_DEVICE) for x in (tokens, masks, np.zeros_like(masks[0])))
    logits, _ = network.apply(
        network.extract(state.weights, archs[0]), archs[0], batch.tokens.T, state.carry[0], jax.device_put(masks)
    )
    require_same("recurrent", logits, model(archs[0], words[:-1], hidden, factors))

    @functools.partial(jax.jit, donate_argnums=0)
    def steps(state: Any, archs: jax.Array, batch: TextBatch) -> Any:
        return jax.lax.scan(lambda state, arch: functions.update(state, arch[None], batch), state, archs)[0]

    def ours() -> Any:
        nonlocal state
        state = steps(state, archs, batch)
        return state

    def peer() -> None:
        for arch in archs:
            optimiser.zero_grad()
            nn.functional.cross_entropy(
                model(arch, words[:-1], hidden, factors).flatten(0, 1), words[1:].flatten()
            ).backward()
            nn.utils.clip_grad_norm_(model.parameters(), 0.25, foreach=True)
            optimiser.step()

    yield row(
        "recurrent",
        interleaved({"ours": ours, "torch": peer}, _STEPS),
        3 * _BATCH * _LENGTH * network.costs(archs[0]).macs,
    )


def lstm_12k() -> Iterator[Row]:
    """A step of one cell at that table's size."""
    network = RecurrentNetwork(space=Recurrent(), hidden=850, vocabulary=10_000)
    key, task = jax.random.key(0), LanguageModelling(network, batch_size=64)
    functions, archs = alone_step(task, Recipe(steps=10**6, momentum=0).optimiser()), network.space.sample(key)[None]
    state, update = functions.init(jax.vmap(network.init, (None, 0))(key, archs)), jax.jit(functions.update)
    batch = TextBatch(*jax.random.randint(key, (2, task.batch_size, task.length), 0, network.vocabulary))
    times = interleaved({"ours": lambda: update(state, archs, batch)})
    yield {"name": "lstm-12k", "seconds": float(np.median(times["ours"])), "peer_seconds": None}
