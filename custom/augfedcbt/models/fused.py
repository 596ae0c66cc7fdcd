"""The fused kernels as a differentiable PyTorch function."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from augfedcbt.models import kernels
from augfedcbt.models.simd import LANES

# About half a millisecond of work: less does not pay for starting a thread.
_PRODUCTS_PER_THREAD = 2_000_000


def pack_edges(networks: Tensor) -> np.ndarray | None:
    """The kernels' form of (batch, R, R, views), or None if the kernels cannot serve it."""
    if networks.device.type != "cpu" or networks.dtype != torch.float32 or networks.requires_grad:
        return None
    batch, n_regions, _, n_views = networks.shape
    edges = np.empty((batch, n_regions * (n_regions + 1) // 2 * n_views), dtype=np.float32)
    return edges if kernels.pack_triangles(networks.contiguous().numpy(), edges) else None


class FusedMessages(torch.autograd.Function):
    """(batch, R, in) features to the (batch, R, out) sums of their messages."""

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, weight: Tensor, bias: Tensor, edges: np.ndarray, threads: int
    ) -> Tensor:
        batch, n_regions, n_inputs = x.shape
        n_channels, n_views = weight.shape
        if edges.shape != (batch, n_regions * (n_regions + 1) // 2 * n_views):
            raise ValueError(f"edges {edges.shape} do not fit features {tuple(x.shape)}.")
        if not x.dtype == weight.dtype == bias.dtype == torch.float32:
            raise ValueError(f"expected float32 features and weights, got {weight.dtype}.")
        n_outputs = n_channels // n_inputs
        ctx.constants = (
            _blocked(weight.detach().numpy(), bias.detach().numpy()),
            *_lane_features(n_inputs, n_outputs),
            (0,) * n_views,
        )
        worthwhile = batch * n_regions**2 * n_channels // _PRODUCTS_PER_THREAD
        ctx.threads = max(1, min(threads, batch, worthwhile))
        ctx.edges, ctx.n_channels = edges, n_channels
        ctx.save_for_backward(x)
        out = np.zeros((batch, n_regions, n_outputs), dtype=np.float32)
        _run(kernels.forward, [edges, _array(x), out], ctx.constants, ctx.threads)
        return torch.from_numpy(out)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_out: Tensor) -> tuple[Tensor | None, ...]:
        x = _array(ctx.saved_tensors[0])
        d_x = np.zeros_like(x)
        # One gradient for each subject, summed in order, so threads cannot change the result.
        d_blocks = np.zeros((len(x), *ctx.constants[0].shape), dtype=np.float32)
        arrays = [ctx.edges, x, _array(d_out), d_x, d_blocks]
        _run(kernels.backward, arrays, ctx.constants, ctx.threads)
        d_rows = d_blocks.sum(axis=0).transpose(0, 2, 1).reshape(-1, d_blocks.shape[2])
        d_coefficients = torch.from_numpy(d_rows[: ctx.n_channels])
        return torch.from_numpy(d_x), d_coefficients[:, :-1], d_coefficients[:, -1], None, None


def _array(tensor: Tensor) -> np.ndarray:
    return tensor.detach().contiguous().numpy()


def _blocked(weight: np.ndarray, bias: np.ndarray) -> np.ndarray:
    """(blocks, views + 1, LANES). Spare lanes have zero coefficients, so they add nothing."""
    n_channels, n_views = weight.shape
    rows = np.zeros((n_channels + -n_channels % LANES, n_views + 1), dtype=np.float32)
    rows[:n_channels, :-1], rows[:n_channels, -1] = weight, bias
    return np.ascontiguousarray(rows.reshape(-1, LANES, n_views + 1).transpose(0, 2, 1))


@cache
def _lane_features(n_inputs: int, n_outputs: int) -> tuple[np.ndarray, np.ndarray]:
    n_channels = n_inputs * n_outputs
    channels = np.arange(n_channels + -n_channels % LANES, dtype=np.uint32) % n_channels
    return np.divmod(channels.reshape(-1, LANES), n_outputs)


def _scratch(n_regions: int) -> np.ndarray:
    """Three zeroed rows of one vector a region, aligned so that no vector straddles cache lines."""
    size = 3 * n_regions * LANES
    memory = np.zeros(size + 16, dtype=np.float32)
    start = -memory.ctypes.data % 64 // 4
    return memory[start : start + size].reshape(3, -1)


def _run(
    kernel: Callable[..., None], arrays: list[np.ndarray], constants: tuple[Any, ...], threads: int
) -> None:
    """Call a kernel with the subjects shared out among threads."""
    batch, n_regions, _ = arrays[1].shape

    def run_part(start: int, stop: int) -> None:
        kernel(*(array[start:stop] for array in arrays), *constants, _scratch(n_regions))

    if threads == 1:
        run_part(0, batch)
        return
    own, *others = pairwise(batch * part // threads for part in range(threads + 1))
    with ThreadPoolExecutor(len(others)) as pool:
        running = [pool.submit(run_part, *part) for part in others]
        run_part(*own)
        for future in running:
            future.result()
