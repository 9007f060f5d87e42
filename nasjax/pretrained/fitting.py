"""The linear algebra of inheriting weights: which channels to keep, repairing a layer, and the probe."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import solve

#: As a share of what one example says of a weight.
_PULL = 0.1
#: The probe's penalties, for each standardised feature.
_PENALTIES = (0.03, 0.1, 0.3, 1.0, 3.0)


def ranked(inputs: np.ndarray, kernel: np.ndarray) -> np.ndarray:
    """The channels of (channels, samples) inputs, each the one that best rebuilds what the kernel still lacks."""
    covariance = np.cov(inputs)
    covariance += np.diag(len(inputs) / inputs.shape[1] * 0.01 * np.diag(covariance) + 1e-9)
    readers = np.moveaxis(kernel, 1, -1).reshape(-1, len(inputs)).astype(float)
    read, order, left = np.linalg.qr(readers, "r") @ covariance, [], np.ones(len(inputs), bool)
    for _ in range(len(inputs)):
        gains = np.einsum("ij,ij->j", read, read) / np.maximum(np.diag(covariance), 1e-12)
        order.append(best := int(np.where(left, gains, -1).argmax()))
        left[best], shares = False, covariance[best] / max(covariance[best, best], 1e-12)
        read -= np.outer(read[:, best], shares)
        covariance -= np.outer(covariance[:, best], shares)
    return np.array(order)


def repaired(kernel: np.ndarray, patches: np.ndarray, wanted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The kernel near this one, and the bias, that best give (outputs, samples) from (features, samples)."""
    flat, means = kernel.reshape(len(kernel), -1), patches.mean(axis=1)
    centred = patches - means[:, None]
    gram = (centred @ centred.T).astype(float)
    gram += np.diag((_PULL * len(gram) / patches.shape[1] + 1e-4) * np.diag(gram) + 1e-3)
    flat = flat + solve(gram, centred @ (wanted - flat @ patches).T, assume_a="pos", check_finite=False).T
    return flat.reshape(kernel.shape).astype(np.float32), (wanted.mean(axis=1) - flat @ means).astype(np.float32)


class Ridge(NamedTuple):
    """A linear layer, and for each example that it was fitted to, the outputs of a fit without that one."""

    kernel: np.ndarray
    bias: np.ndarray
    left_out: np.ndarray


def ridge(features: np.ndarray, targets: np.ndarray) -> Ridge:
    """Both have a row for each example. The penalty is the one with the least leave-one-out error."""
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
