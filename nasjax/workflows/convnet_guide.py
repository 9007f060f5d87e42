"""What is known of convnets before a search. `python -m experiments.convnet_prior` fits the prior."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from nasjax.networks import ConvNetwork
from nasjax.searchers.guided import Guide
from nasjax.spaces.convnet import BLOCKS, ConvNet
from nasjax.spaces.filled import Filled
from nasjax.spaces.space import map_now

#: For images of about 32 pixels, best first. Their widths are scaled to the limits.
TEMPLATES = (
    "stem 24 | 2x separable3 48 stride | 3x separable3 72 stride | 1x separable3 96 stride",
    "stem 16 | 1x plain3 32 pool | 2x separable3 64 | 2x separable3 96 pool",
    "stem 16 | 2x plain3 28 pool | 1x residual3 40 pool",
    "stem 24 stride | 2x separable3 48 | 2x inverted3 32 stride | 1x separable3 96",
)
_USUAL_SIDE, _SMALLEST_SIDE = 32, 14
PRIOR = {
    "params": 0.04,
    "macs": 0.0,
    "side": 0.0,
    "features": 0.03,
    "stem": 0.02,
    "depth": 0.0,
    "depth squared": -0.03,
    "last side": 0.0,
    "last side squared": -0.03,
    "plain": 0.0,
    "residual": 0.0,
    "separable": 0.02,
    "inverted": 0.0,
    "large kernels": -0.02,
    "pools": 0.0,
    "stem strides": 0.0,
}


def sides_for(shape: tuple[int, ...]) -> tuple[int, ...]:
    """The resolutions to try, from the images' own down to a quarter of it."""
    own = max(shape[:2])
    lower = (round(own * share) for share in (1 / 4, 3 / 8, 1 / 2, 3 / 4))
    return (*(side for side in lower if side >= _SMALLEST_SIDE), own)


def describe(network: ConvNetwork, arch: Array) -> Array:
    """The features that `PRIOR` names. Sizes are in doublings."""
    design, work = network.space._design(arch), network._work(arch)
    present, blocks = design.depths > 0, jnp.maximum(design.depths.sum(), 1)
    reduces = present & (design.reductions > 0)
    last_side = jnp.log2(design.side / 6) - design.stem_strides - reduces.sum()
    depth = jnp.log2(work.layers / 12)
    features = {
        "params": jnp.log2(work.params),
        "macs": jnp.log2(work.macs),
        "side": 2 * jnp.log2(design.side),
        "features": jnp.log2(design.widths[jnp.maximum(present.sum() - 1, 0)]),
        "stem": jnp.log2(design.stem),
        "depth": depth,
        "depth squared": depth**2,
        "last side": last_side,
        "last side squared": last_side**2,
        **{name: (design.depths * (design.blocks == index)).sum() / blocks for index, name in enumerate(BLOCKS)},
        "large kernels": (design.depths * (design.kernels > 3)).sum() / blocks,
        "pools": (reduces & (design.reductions == 2)).sum() / jnp.maximum(reduces.sum(), 1),
        "stem strides": design.stem_strides,
    }
    return jnp.stack([features[name] for name in PRIOR]).astype(jnp.float32)


def _fitted_to(space: ConvNet, template: str, side: int) -> np.ndarray:
    """A template for this resolution. It halves larger images more often, and smaller ones less."""
    stem, *stages = template.split(" | ")
    extra = round(np.log2(side / _USUAL_SIDE))
    if extra > 0 and not stem.endswith("stride"):
        stem, extra = f"{stem} stride", extra - 1
    if extra > 0:
        stages.insert(0, f"1x separable3 {stem.split()[1]} pool")
    for place in reversed(range(len(stages))):
        if extra < 0 and len(words := stages[place].split()) > 3:
            stages[place], extra = " ".join(words[:3]), extra + 1
    return space.parse(" | ".join([f"{side}px", stem, *stages]))


def favourites(space: Filled) -> np.ndarray:
    """The templates, as wide as the limits allow. On large images the first few also cover the resolutions."""
    sides = space.base.sides
    usual = min(sides, key=lambda side: abs(np.log(side / _USUAL_SIDE)))
    larger = [side for side in (sides[-1], sides[len(sides) // 2]) if side > usual]
    wanted = [(TEMPLATES[0], side) for side in (usual, *larger)] + [(template, usual) for template in TEMPLATES[1:]]
    return map_now(space.fill, np.array([_fitted_to(space.base, *each) for each in wanted]))


def guide_for(space: Filled, network: ConvNetwork) -> Guide:
    prior = np.array(list(PRIOR.values()), np.float32)
    return Guide(favourites(space), space.drawn, lambda arch: describe(network, arch), prior)
