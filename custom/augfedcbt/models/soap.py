"""SOAP (Vyas et al., 2024): Adam in the eigenbasis of each layer's gradient statistics.

DGN's features are strongly correlated, which Adam's per-weight step sizes cannot undo.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.optim.optimizer import ParamsT

MOMENTUM, VARIANCE_DECAY, COVARIANCE_DECAY = 0.9, 0.99, 0.95
EPSILON = 1e-8
STEPS_PER_BASIS = 10


class Block(NamedTuple):
    """Parameters that SOAP treats as one array, such as a matrix with its bias as a last column.

    Attributes:
        parameters: Tensors of equal length, which are set side by side.
        shape: The axes that the joined array really has. Each gets a basis of its own.
    """

    parameters: Sequence[Tensor]
    shape: tuple[int, ...]

    def join(self, parts: Iterable[np.ndarray]) -> np.ndarray:
        """One array for each parameter to one array of the block's shape."""
        return np.column_stack([_as_rows(part) for part in parts]).reshape(self.shape)

    def split(self, joined: np.ndarray) -> list[np.ndarray]:
        """The inverse of `join`."""
        first = self.parameters[0]
        rows, start, parts = joined.reshape(len(first) if first.ndim else 1, -1), 0, []
        for parameter in self.parameters:
            stop = start + parameter.numel() // len(rows)
            parts.append(rows[:, start:stop].reshape(parameter.shape))
            start = stop
        return parts


class Soap(torch.optim.Optimizer):
    """Trains every parameter that has a gradient.

    A block's state is kept under its first parameter, and on the CPU, where arrays this small are
    quickest.

    Args:
        params: Parameters or groups of them, as for any optimiser. A group with a `block_shape` is
            one `Block`. Any other parameter is a block of its own shape.
        lr: The learning rate of groups that set none.
    """

    def __init__(self, params: ParamsT, lr: float = 1e-3) -> None:
        super().__init__(params, {"lr": lr, "block_shape": None})

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict(state_dict)  # Moves the state to its parameter's device.
        for state in self.state.values():
            for key in ("mean", "variance"):
                state[key] = state[key].cpu()
            for key in ("covariances", "bases"):
                state[key] = [matrix.cpu() for matrix in state[key]]

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Take one step. Returns the loss that `closure` computes, if one is given."""
        loss = closure() if closure else None
        with torch.no_grad():
            for group in self.param_groups:
                for block in blocks_of(group):
                    if any(parameter.grad is not None for parameter in block.parameters):
                        self._step_block(block, group["lr"])
        return loss

    def _step_block(self, block: Block, learning_rate: float) -> None:
        gradients = [torch.zeros_like(p) if p.grad is None else p.grad for p in block.parameters]
        gradient = block.join(part.numpy(force=True) for part in gradients)
        state = self.state[block.parameters[0]]
        if not state:
            state.update(_fresh_state(block))
        changes = block.split(_direction(gradient, state))
        for parameter, change in zip(block.parameters, changes, strict=True):
            if parameter.grad is not None:
                parameter.sub_(torch.from_numpy(change).to(parameter.device), alpha=learning_rate)


def blocks_of(group: dict[str, Any]) -> list[Block]:
    """The blocks of one of an optimiser's `param_groups`."""
    if group["block_shape"]:
        return [Block(group["params"], group["block_shape"])]
    return [Block([parameter], tuple(parameter.shape) or (1,)) for parameter in group["params"]]


def _as_rows(array: np.ndarray) -> np.ndarray:
    return array.reshape(len(array) if array.ndim else 1, -1)


def _fresh_state(block: Block) -> dict[str, Any]:
    dtype = block.parameters[0].dtype
    return {
        "step": 0,
        "mean": torch.zeros(block.shape, dtype=dtype),
        "variance": torch.zeros(block.shape, dtype=dtype),
        "covariances": [torch.zeros(n, n, dtype=dtype) for n in block.shape],
        "bases": [torch.eye(n, dtype=dtype) for n in block.shape],
    }


def _direction(gradient: np.ndarray, state: dict[str, Any]) -> np.ndarray:
    """Bring a block's state up to date, and return its step at a learning rate of 1."""
    step = state["step"] = state["step"] + 1
    mean, variance = state["mean"].numpy(), state["variance"].numpy()
    bases = [basis.numpy() for basis in state["bases"]]
    for axis, basis in enumerate(bases):
        covariance = state["covariances"][axis].numpy()
        rows = gradient.swapaxes(0, axis).reshape(len(covariance), -1)
        covariance *= COVARIANCE_DECAY
        covariance += rows @ rows.T
        if step == 1 or step % STEPS_PER_BASIS == 0:
            basis[:] = np.linalg.eigh(covariance.astype(np.float64)).eigenvectors
    mean += (1 - MOMENTUM) * (gradient - mean)
    variance += (1 - VARIANCE_DECAY) * (_rotate(gradient, bases) ** 2 - variance)
    deviation = np.sqrt(variance / (1 - VARIANCE_DECAY**step)) + EPSILON
    ratio = _rotate(mean, bases) / (1 - MOMENTUM**step) / deviation
    # Just after a new basis the variance can be stale, so no coordinate may step past 1.
    return _rotate(ratio.clip(-1, 1), (basis.T for basis in bases))


def _rotate(array: np.ndarray, bases: Iterable[np.ndarray]) -> np.ndarray:
    """Apply one basis to each axis in turn; each product moves its axis to the end."""
    shape = array.shape
    for basis in bases:
        array = array.reshape(len(basis), -1).T @ basis
    return array.reshape(shape)
