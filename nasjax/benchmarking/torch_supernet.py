"""The peer: single-path supernets in plain eager PyTorch, which run only the chosen operations."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from nasjax.benchmarking.torch_setup import peer_precision
from nasjax.kernels.kinds import Kind
from nasjax.networks.image_network import ImageNetwork
from nasjax.networks.nasnet import NASNetNetwork
from nasjax.networks.slot_operations import SLOT_OPERATIONS
from nasjax.networks.stage import Stage
from nasjax.networks.stored import Stored


def norm(channels: int, affine: bool) -> nn.Module:
    return nn.BatchNorm2d(channels, affine=affine, track_running_stats=False)


def relu_conv_norm(inputs: int, outputs: int, size: int, stride: int, affine: bool) -> nn.Module:
    return nn.Sequential(
        nn.ReLU(), nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False), norm(outputs, affine)
    )


class FactorizedReduce(nn.Module):
    def __init__(self, inputs: int, outputs: int, affine: bool) -> None:
        super().__init__()
        self.even = nn.Conv2d(inputs, outputs // 2, 1, 2, bias=False)
        self.odd = nn.Conv2d(inputs, outputs // 2, 1, 2, bias=False)
        self.norm = norm(outputs, affine)

    def forward(self, x: Tensor) -> Tensor:
        x = torch.relu(x)
        return self.norm(torch.cat([self.even(x), self.odd(x[:, :, 1:, 1:])], 1))


def operation(name: str, width: int, stride: int, affine: bool, normalise_pools: bool) -> nn.Module:
    kind, size, dilation, repeats, _ = SLOT_OPERATIONS[name]
    if kind in (Kind.MAX_POOL, Kind.AVERAGE_POOL):
        pool = (
            nn.MaxPool2d(3, stride, 1) if kind == Kind.MAX_POOL else nn.AvgPool2d(3, stride, 1, count_include_pad=False)
        )
        return nn.Sequential(pool, norm(width, False)) if normalise_pools else pool
    if kind == Kind.CONVOLUTION:
        return relu_conv_norm(width, width, size, stride, affine)
    if kind != Kind.DEPTHWISE:
        return nn.Identity() if stride == 1 else FactorizedReduce(width, width, affine)
    parts: list[nn.Module] = []
    for step in [stride, 1][:repeats]:
        depthwise = nn.Conv2d(width, width, size, step, size // 2 * dilation, dilation, groups=width, bias=False)
        parts += [nn.ReLU(), depthwise, nn.Conv2d(width, width, 1, bias=False), norm(width, affine)]
    return nn.Sequential(*parts)


def assign(module: nn.Module, units: list[dict[str, Any]]) -> None:
    """Copy nasjax's weights into a module's layers, in order. A batch norm ends a unit."""
    unit, rows = 0, 0
    for layer in module.modules():
        values = {}
        if isinstance(layer, nn.Conv2d | nn.Linear):
            own, shape = units[unit], layer.weight.shape
            if getattr(layer, "groups", 1) > 1:
                taps = slice((5 - shape[2]) // 2, (5 + shape[2]) // 2)
                values["weight"] = own["depthwise"][:, taps, taps]
            else:
                kernel = own["kernel"] if "kernel" in own else own["dense" if shape[2] == 3 else "pointwise"]
                values["weight"], rows = kernel[rows : rows + shape[0]], rows + shape[0]
            if layer.bias is not None:
                values["bias"] = own["offset"]
        elif isinstance(layer, nn.BatchNorm2d):
            values = {"weight": units[unit]["scale"], "bias": units[unit]["offset"]} if layer.affine else {}
            unit, rows = unit + 1, 0
        for name, value in values.items():
            target = getattr(layer, name)
            target.data.copy_(torch.from_numpy(np.array(value)).reshape(target.shape))


class Supernet(nn.Module):
    """`layers` holds every layer by name; `load` fills those on one architecture's path."""

    def __init__(self, network: ImageNetwork) -> None:
        super().__init__()
        self.network, self.affine = network, not network.shared
        self.layers = nn.ModuleDict()
        self.is_nasnet = isinstance(network, NASNetNetwork)
        stem = network._fixed["stem"].channels
        convolution = nn.Conv2d(network.input_shape[2], stem, 3, network.stem_stride, 1, bias=False)
        self.layers["stem"] = nn.Sequential(convolution, norm(stem, True))
        self.layers["head"] = nn.Linear(network._stages[-1].outputs, network.classes)
        (self._add_projections if self.is_nasnet else self._add_residual_blocks)()
        sources = [source for block in range(4) for source in range(2 + block)]
        for stage in network._stages:
            for cell, edge, choice in np.ndindex(stage.cells, stage.edges, len(network._operations)):
                stride = 2 if stage.reduces and cell == 0 and sources[edge] < 2 else 1
                name, pools = network.space.operations[choice], self.is_nasnet and network.shared
                self.layers[f"{stage.name}/{cell}/{edge}/{choice}"] = operation(
                    name, stage.channels, stride, self.affine, pools
                )

    def _add_projections(self) -> None:
        older = newer = 3 * self.network.channels
        reduced = False
        for stage in self.network._stages:
            for cell in range(stage.cells):
                width, prefix = stage.channels, f"{stage.name}/{cell}/input"
                self.layers[f"{prefix}0"] = (
                    FactorizedReduce(older, width, self.affine)
                    if reduced
                    else relu_conv_norm(older, width, 1, 1, self.affine)
                )
                self.layers[f"{prefix}1"] = relu_conv_norm(newer, width, 1, 1, self.affine)
                older, newer, reduced = newer, 4 * width, stage.reduces and cell == 0

    def _add_residual_blocks(self) -> None:
        for stage in self.network._stages[1:]:
            width = stage.channels
            self.layers[f"{stage.name}_strided"] = relu_conv_norm(width // 2, width, 3, 2, True)
            self.layers[f"{stage.name}_second"] = relu_conv_norm(width, width, 3, 1, True)
            self.layers[f"{stage.name}_shortcut"] = nn.Sequential(
                nn.AvgPool2d(2), nn.Conv2d(width // 2, width, 1, bias=False)
            )
        self.layers["last"] = norm(self.network._stages[-1].outputs, True)

    def _slots(self, arch: np.ndarray, stage: Stage) -> list[list[tuple[nn.Module, int, int]]]:
        choices = self.network._contents(arch, stage)
        cells = zip(choices.edge.tolist(), choices.operation.tolist(), choices.source.tolist(), strict=True)
        return [
            [
                (self.layers[f"{stage.name}/{cell}/{edge}/{choice}"], choice, source)
                for edge, choice, source in zip(*slots, strict=True)
            ]
            for cell, slots in enumerate(cells)
        ]

    def load(self, weights: Any, arch: np.ndarray) -> None:
        for name in weights.keys() & self.layers.keys():
            assign(self.layers[name], [weights[name]])
        for stage in self.network._stages:
            for cell, slots in enumerate(self._slots(arch, stage)):
                for slot, (module, _, _) in enumerate(slots):
                    own = weights[stage.name]
                    assign(module, [{key: own[key][cell, slot, unit] for key in own} for unit in range(stage.units)])
                for which in range(2) if isinstance(self.network, NASNetNetwork) else ():
                    stored = stage.link(cell, which)
                    if cell == 0 or (cell, which) == (1, 0):
                        stored = Stored(f"{stage.name}_{'second' if cell else f'input{which}'}", stage.channels)
                    own = {key: stored.kernel(key).read(weights) for key in weights[stored.name]}
                    assign(self.layers[f"{stage.name}/{cell}/input{which}"], [own])

    def forward(self, images: Tensor, arch: np.ndarray) -> Tensor:
        x = (self._nasnet if self.is_nasnet else self._nb201)(self.layers["stem"](images), arch)
        return self.layers["head"](x.mean((2, 3)))

    def _nasnet(self, x: Tensor, arch: np.ndarray) -> Tensor:
        older = x
        for stage in self.network._stages:
            for cell, slots in enumerate(self._slots(arch, stage)):
                states = [self.layers[f"{stage.name}/{cell}/input{which}"](y) for which, y in enumerate((older, x))]
                for (first, _, one), (second, _, other) in zip(slots[::2], slots[1::2], strict=True):
                    states.append(first(states[one]) + second(states[other]))
                older, x = x, torch.cat(states[2:], 1)
        return x

    def _nb201(self, x: Tensor, arch: np.ndarray) -> Tensor:
        for stage in self.network._stages:
            if stage.first:
                strided, second, shortcut = (
                    self.layers[f"{stage.name}_{part}"] for part in ("strided", "second", "shortcut")
                )
                x = second(strided(x)) + shortcut(x)
            for slots in self._slots(arch, stage):
                states = [x]
                for edges in (slots[:1], slots[1:3], slots[3:]):
                    terms = [
                        run(states[source])
                        for run, choice, source in edges
                        if self.network._operations[choice].kind != Kind.ZEROS
                    ]
                    states.append(sum(terms[1:], terms[0]) if terms else torch.zeros_like(x))
                x = states[-1]
        return torch.relu(self.layers["last"](x))


class Trainer:
    """The same update as nasjax's: the mean gradient of K architectures, clipped, with momentum and decay."""

    def __init__(
        self, network: ImageNetwork, memory_format: torch.memory_format, device: str, compiled: bool = False
    ) -> None:
        self.model = Supernet(network).to(device, memory_format=memory_format)  # type: ignore[call-overload]
        if compiled:
            # Each operation by itself: compiling the whole path would compile every architecture anew.
            torch._dynamo.config.recompile_limit = torch._dynamo.config.accumulated_recompile_limit = 1000
            for name, layer in self.model.layers.items():
                if any(True for _ in layer.children()):
                    self.model.layers[name] = torch.compile(layer, dynamic=False)  # type: ignore[assignment]
        self.memory_format, self.device = memory_format, device
        self.optimiser = torch.optim.SGD(
            self.model.parameters(), lr=0.025, momentum=0.9, weight_decay=3e-4, foreach=True
        )
        self.parameters = list(self.model.parameters())

    def tensor(self, images: np.ndarray) -> Tensor:
        return torch.from_numpy(images).permute(0, 3, 1, 2).to(self.device).contiguous(memory_format=self.memory_format)

    def update(self, archs: np.ndarray, images: Tensor, labels: Tensor) -> Tensor:
        self.optimiser.zero_grad()
        for arch in archs:
            with peer_precision():
                loss = nn.functional.cross_entropy(self.model(images, arch), labels) / len(archs)
            loss.backward()
        nn.utils.clip_grad_norm_(self.parameters, 5, foreach=True)
        self.optimiser.step()
        return loss.detach()
