"""The linear algebra of inheriting weights: which channels to keep, repairing a layer, and the probe."""

from typing import NamedTuple

import numpy as np
import scipy

#: A kernel is pulled towards its first value by this share of what one example says of a weight.
_PULL = 0.1
#: A channel that a hard-swish reads reaches at most this value, and is stretched by at most this factor.
_HIGHEST, _MOST_STRETCH = 10.0, 24.0
#: The probe's penalties, for each standardised feature.
_PENALTIES = (0.03, 0.1, 0.3, 1.0, 3.0)


def _rounding(inputs: np.ndarray) -> float:
    """Estimate the variance that int8 adds to inputs.

    With it in the fit, no kernel leans on a channel that int8 loses.
    """
    return float(np.ptp(inputs) / 255) ** 2 / 12


def ranked(inputs: np.ndarray, kernel: np.ndarray) -> np.ndarray:
    """Rank the channels of (channels, samples) inputs. Each next one best rebuilds what the kernel still lacks."""
    covariance = np.ascontiguousarray(np.cov(inputs), float)
    covariance += np.diag(len(inputs) / inputs.shape[1] * 0.01 * np.diag(covariance) + _rounding(inputs) + 1e-9)
    readers = np.moveaxis(kernel, 1, -1).reshape(-1, len(inputs)).astype(float)
    read, order, left = np.linalg.qr(readers, "r") @ covariance, [], np.ones(len(inputs), bool)
    for _ in range(len(inputs)):
        gains = np.einsum("ij,ij->j", read, read) / np.maximum(np.diag(covariance), 1e-12)
        order.append(best := int(np.where(left, gains, -1).argmax()))
        left[best], shares = False, covariance[best] / max(covariance[best, best], 1e-12)
        # BLAS updates in place, where `np.outer` would allocate.
        for matrix in (read, covariance):
            scipy.linalg.blas.dger(-1.0, shares, matrix[:, best].copy(), a=matrix.T, overwrite_a=True)
    return np.array(order)


def repaired(kernel: np.ndarray, patches: np.ndarray, wanted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Fit a kernel near this one, and a bias, to give (outputs, samples) from (features, samples)."""
    flat, means = kernel.reshape(len(kernel), -1), patches.mean(axis=1)
    centred = patches - means[:, None]
    gram = (centred @ centred.T).astype(float)
    noise = patches.shape[1] * _rounding(patches)
    gram += np.diag((_PULL * len(gram) / patches.shape[1] + 1e-4) * np.diag(gram) + noise + 1e-3)
    pull = centred @ (wanted - flat @ patches).T - noise * flat.T
    flat = flat + scipy.linalg.solve(gram, pull, assume_a="pos", check_finite=False).T
    return flat.reshape(kernel.shape).astype(np.float32), (wanted.mean(axis=1) - flat @ means).astype(np.float32)


def rescaled(kernel: np.ndarray, patches: np.ndarray, wanted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Fit the length of each depthwise filter, and a bias, on (channels, taps, samples) patches."""
    outputs = np.einsum("cts,ct->cs", patches, kernel.reshape(len(kernel), -1))
    centred, pull = outputs - outputs.mean(axis=1, keepdims=True), 1e-4 * wanted.var(axis=1) + 1e-9
    factors = ((centred * wanted).mean(axis=1) + pull) / (centred.var(axis=1) + pull)
    return kernel * factors[:, None, None, None], wanted.mean(axis=1) - factors * outputs.mean(axis=1)


def evened(
    kernel: np.ndarray, bias: np.ndarray, outputs: np.ndarray, least_spread: float
) -> tuple[np.ndarray, np.ndarray]:
    """Bring the channels' spreads before a hard-swish nearer each other, so that int8 can hold them all.

    No scale passes through a hard-swish exactly. But it is nearly linear for a narrow channel, which is stretched about
    its mean, and nearly a ReLU for a wide one, which is shrunk towards zero. The next layer's fit takes both back.
    """
    means, spreads = outputs.mean(axis=1), outputs.std(axis=1) + 1e-6
    shrink = np.minimum(_HIGHEST / np.maximum(outputs.max(axis=1), 1e-6), 1)
    stretch = np.clip(least_spread / (shrink * spreads), 1, _MOST_STRETCH)
    return kernel * (shrink * stretch)[:, None, None, None], shrink * (stretch * (bias - means) + means)


class Ridge(NamedTuple):
    """A linear layer, and for each example that it was fitted to, the outputs of a fit without that one."""

    kernel: np.ndarray
    bias: np.ndarray
    left_out: np.ndarray


def ridge(features: np.ndarray, targets: np.ndarray) -> Ridge:
    """Fit a ridge regression, with a row for each example.

    The penalty is the one with the least leave-one-out error.
    """
    mean, spread, middle = features.mean(axis=0), features.std(axis=0) + 1e-4, targets.mean(axis=0)
    left, values, right = np.linalg.svd(((features - mean) / spread).astype(float), full_matrices=False)
    projected, fits = left.T @ (targets - middle), []
    for penalty in np.array(_PENALTIES) * max(features.shape[1], 64):
        kept = values**2 / (values**2 + penalty)
        leverage = np.minimum(np.square(left) @ kept + 1 / len(features), 1 - 1e-6)
        errors = (targets - middle - left @ (kept[:, None] * projected)) / (1 - leverage[:, None])
        kernel = (projected.T * (values / (values**2 + penalty))) @ right / spread
        fits.append(Ridge(kernel, middle - kernel @ mean, targets - errors))
    return min(fits, key=lambda fit: np.square(fit.left_out - targets).sum())
