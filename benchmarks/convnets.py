"""One SGD step of a graph, beside the same network in PyTorch."""

import copy
import functools
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
import optax
import torch
from torch import nn

from nasjax.benchmarking.setups import Setup, compiler_options, lowering
from nasjax.benchmarking.timing import Row, interleaved, row, timed
from nasjax.benchmarking.torch_setup import PEER_DEVICE, peer_precision, require_same, with_compiled
from nasjax.benchmarking.torch_steps import FORMATS
from nasjax.costs import count
from nasjax.graph.building import GraphBuilder
from nasjax.graph.graph import Graph, Norm, Place, kernel_shape
from nasjax.graph.running import forward
from nasjax.kernels.kinds import Kind
from nasjax.kernels.lowering import Context
from nasjax.kernels.window import Window
from nasjax.pretrained import checkpoints
from nasjax.training.classification import cross_entropy

_BATCH, _SIDE, _CLASSES = 64, 32, 10
_RATE, _MOMENTUM = 0.01, 0.9
#: The largest at which the plain network has at most 50,000 parameters.
_PLAIN_WIDTH = 53
_MOBILENET = "mobilenetv3_small_100"


def _unit(layers: GraphBuilder, x: int, kind: Kind, window: Window, channels: int = 0) -> int:
    """A convolution, a batch norm and ReLU."""
    name = f"layer{x}"
    norm = Norm(Place((name,)), Place((name, "scale")), Place((name, "offset")))
    weights = {"kernel": Place((name, "kernel"))}
    return layers.add(kind, x, window=window, channels=channels, weights=weights, norm=norm, rectified=True)


def plain() -> Graph:
    """Five 3x3 convolutions, with a pooling after the first and the third."""
    layers, x, width = GraphBuilder((_SIDE, _SIDE, 3)), 0, _PLAIN_WIDTH
    for place, channels in enumerate([width // 4, width // 2, width // 2, width, width]):
        x = _unit(layers, x, Kind.CONVOLUTION, Window(3, 3), channels)
        if place in (0, 2):
            x = layers.add(Kind.MAX_POOL, x, window=Window(2, 2, 2))
    return layers.classify(x, _CLASSES)


def separable() -> Graph:
    """A 3x3 stem, then six blocks of a depthwise and a pointwise convolution."""
    layers = GraphBuilder((_SIDE, _SIDE, 3))
    x = _unit(layers, 0, Kind.CONVOLUTION, Window(3, 3), 32)
    for channels, stride in ((64, 2), (64, 1), (96, 2), (96, 1), (128, 1), (128, 1)):
        x = _unit(layers, x, Kind.DEPTHWISE, Window(3, 3, stride))
        x = _unit(layers, x, Kind.CONVOLUTION, Window(), channels)
    return layers.classify(x, _CLASSES)


def _twin(layers: Graph) -> tuple[nn.Module, dict[str, Any]]:
    """The chain in PyTorch, and its initial weights as ours."""
    modules: list[nn.Module] = []
    weights = {}
    for layer in layers[1:-2]:
        if layer.kind == Kind.MAX_POOL:
            modules.append(nn.MaxPool2d(2))
            continue
        inputs, (outputs, each, size, _) = layers[layer.inputs[0]].shape[2], kernel_shape(layer, layers)
        convolution = nn.Conv2d(
            inputs, outputs, size, layer.window.stride, size // 2, groups=inputs // each, bias=False
        )
        norm = nn.BatchNorm2d(outputs, track_running_stats=False)
        modules += [convolution, norm, nn.ReLU(inplace=True)]
        kernel = convolution.weight[:, 0] if layer.kind == Kind.DEPTHWISE else convolution.weight
        weights[layer.weights["kernel"].path[0]] = {"kernel": kernel, "scale": norm.weight, "offset": norm.bias}
    head = nn.Linear(layers[-2].shape[2], _CLASSES)
    weights["head"] = {"kernel": head.weight, "offset": head.bias}
    model = nn.Sequential(*modules, nn.AdaptiveAvgPool2d(1), nn.Flatten(), head)
    return model, jax.tree.map(lambda tensor: tensor.detach().numpy().copy(), weights)


def _mobilenet() -> tuple[Graph, nn.Module, dict[str, Any]]:
    """timm's MobileNetV3-Small, untrained, at 128 pixels."""
    import timm

    twin = timm.create_model(_MOBILENET, num_classes=_CLASSES)
    found = checkpoints.weights_of(_MOBILENET, {name: own.numpy().copy() for name, own in twin.state_dict().items()})
    assert found is not None
    return checkpoints.published(_MOBILENET, (128, 128, 3), _CLASSES), twin, found[0]


def _peer(twin: nn.Module, batch: Any, steps: int, layout: torch.memory_format, compiled: bool) -> Callable[[], None]:
    model = copy.deepcopy(twin).to(PEER_DEVICE, memory_format=layout)  # type: ignore[call-overload]
    optimiser = torch.optim.SGD(model.parameters(), _RATE, _MOMENTUM, foreach=True)
    images = (
        torch.tensor(np.array(batch.images), device=PEER_DEVICE).permute(0, 3, 1, 2).contiguous(memory_format=layout)
    )
    labels = torch.tensor(np.array(batch.labels, np.int64), device=PEER_DEVICE)
    run = torch.compile(model) if compiled else model

    def work() -> None:
        for _ in range(steps):
            optimiser.zero_grad()
            with peer_precision():
                loss = nn.functional.cross_entropy(run(images), labels)
            loss.backward()
            optimiser.step()

    return work


def step(name: str) -> Iterator[Row]:
    if name == "mobilenet":
        layers, twin, weights = _mobilenet()
    else:
        twin, weights = _twin(layers := {"convnet-plain": plain, "convnet-separable": separable}[name]())
    batch, optimiser = Setup("", 0, 0, _BATCH, layers[0].shape[0]).examples(), optax.sgd(_RATE, _MOMENTUM)
    kernels, steps = Context(lowering()).kernels(_BATCH), 12

    def loss(weights: Any, batch: Any) -> jax.Array:
        return cross_entropy(forward(layers, weights, batch.images, kernels)[0], batch.labels).mean()

    def train(state: Any, batch: Any) -> Any:
        def one(_: jax.Array, state: Any) -> Any:
            updates, moments = optimiser.update(jax.grad(loss)(state[0], batch), state[1])
            return optax.apply_updates(state[0], updates), moments

        return jax.lax.fori_loop(0, steps, one, state)

    state, loop = (
        jax.device_put((weights, optimiser.init(weights))),
        jax.jit(train, compiler_options=compiler_options(lowering())),
    )
    compiling = timed(lambda: loop.lower(state, batch).compile())
    exact = Context(lowering(precision="float32")).kernels(_BATCH)
    logits = jax.jit(lambda weights, images: forward(layers, weights, images, exact)[0])(weights, batch.images)
    require_same(name, logits, twin(torch.tensor(np.array(batch.images)).permute(0, 3, 1, 2)))

    peers = {label: _peer(twin, batch, steps, layout, False) for label, layout in FORMATS.items()}
    peers |= with_compiled(functools.partial(_peer, twin, batch, steps, torch.channels_last, True))
    times = interleaved({"ours": lambda: loop(state, batch), **peers}, steps)
    yield row(name, times, 3 * _BATCH * count(layers).macs, compile_seconds=compiling)
