"""SOAP (Vyas et al., 2024): Adam in the eigenbasis of each layer's gradient statistics.

DGN's features are strongly correlated, which Adam's per-weight step sizes cannot undo.
"""

from collections.abc import Iterable, Iterator
from copy import deepcopy
from typing import Any

import numpy as np
import torch
from torch import Tensor

from augfedcbt.models.dgn import DGN

MOMENTUM, VARIANCE_DECAY, COVARIANCE_DECAY = 0.9, 0.99, 0.95
STEPS_PER_BASIS = 10


class Soap:
    """Its `state` is plain arrays, to be stored between rounds. Unpreconditioned, it is Adam."""

    def __init__(self, network: DGN, state: dict[str, Any], precondition: bool = True) -> None:
        self.blocks = list(_blocks(network))
        self.state = deepcopy(state) or {
            "steps": 0,
            "blocks": [_fresh(shape, precondition) for _, shape in self.blocks],
        }

    @torch.no_grad()
    def step(self, learning_rate: float) -> None:
        self.state["steps"] += 1
        for (parameters, shape), memory in zip(self.blocks, self.state["blocks"], strict=True):
            columns = [p.grad.cpu().numpy() for p in parameters if p.grad is not None]
            direction = self._direction(np.column_stack(columns).reshape(shape), memory)
            matrix, *bias = parameters
            change = torch.from_numpy(direction).to(matrix.device).reshape(len(matrix), -1)
            matrix.sub_(change[:, : matrix.shape[1]], alpha=learning_rate)
            if bias:
                bias[0].sub_(change[:, -1], alpha=learning_rate)

    def _direction(self, gradient: np.ndarray, memory: dict[str, Any]) -> np.ndarray:
        steps, covariances = self.state["steps"], memory["covariances"]
        for axis, covariance in enumerate(covariances):
            rows = gradient.swapaxes(0, axis).reshape(len(covariance), -1)
            covariance *= COVARIANCE_DECAY
            covariance += rows @ rows.T
        if steps == 1 or steps % STEPS_PER_BASIS == 0:
            memory["bases"] = [
                np.linalg.eigh(covariance.astype(np.float64))[1].astype(np.float32, order="C")
                for covariance in covariances
            ]
        bases, mean, variance = memory["bases"], memory["mean"], memory["variance"]
        mean += (1 - MOMENTUM) * (gradient - mean)
        variance += (1 - VARIANCE_DECAY) * (_rotate(gradient, bases) ** 2 - variance)
        deviation = np.sqrt(variance / (1 - VARIANCE_DECAY**steps)) + 1e-8
        ratio = _rotate(mean, bases) / (1 - MOMENTUM**steps) / deviation
        # Just after a new basis the variance can be stale, so no coordinate may step past 1.
        return _rotate(ratio.clip(-1, 1), (basis.T for basis in bases)) if bases else ratio


def _blocks(network: DGN) -> Iterator[tuple[list[Tensor], tuple[int, ...]]]:
    """Each matrix with its bias as a last column, and the axes that the pair really has."""
    for convolution in network.convolutions:
        n_inputs, n_outputs = convolution.in_channels, convolution.out_channels
        yield list(convolution.nn.parameters()), (n_inputs, n_outputs, network.n_views + 1)
        yield [convolution.lin.weight, convolution.bias], (n_outputs, n_inputs + 1)
    if network.n_regions is not None:
        yield [network.region_embedding], tuple(network.region_embedding.shape)


def _fresh(shape: tuple[int, ...], precondition: bool) -> dict[str, Any]:
    return {
        "mean": np.zeros(shape, dtype=np.float32),
        "variance": np.zeros(shape, dtype=np.float32),
        "covariances": [np.zeros((n, n), dtype=np.float32) for n in shape if precondition],
    }


def _rotate(array: np.ndarray, bases: Iterable[np.ndarray]) -> np.ndarray:
    """Apply one basis to each axis in turn; each product moves its axis to the end."""
    shape = array.shape
    for basis in bases:
        array = array.reshape(len(basis), -1).T @ basis
    return array.reshape(shape)
