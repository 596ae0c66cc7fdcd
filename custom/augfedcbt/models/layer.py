"""NNConv on complete graphs, without a stored weight matrix for every edge."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint
from torch_geometric.nn import NNConv

from augfedcbt.models.fused import FusedMessages
from augfedcbt.models.soap import Block

# Per-edge weights that the plain path holds at once: 64 MB of float32.
CHUNK_ELEMENTS = 2**24


class CompleteGraphConv(NNConv):
    r"""The edge-conditioned convolution of Simonovsky and Komodakis (CVPR 2017).

    .. math:: x'_j = \Theta x_j + b + \frac{1}{R} \sum_i x_i \, \mathrm{relu}(W e_{ij} + c)

    Calling it is PyTorch Geometric's sparse `NNConv`. `dense` gives the same values for a batch of
    complete graphs with self-loops.
    """

    def __init__(self, in_channels: int, out_channels: int, n_views: int) -> None:
        edge_network = nn.Sequential(nn.Linear(n_views, in_channels * out_channels), nn.ReLU())
        super().__init__(in_channels, out_channels, edge_network, aggr="mean")

    def _set_jittable_templates(self, raise_on_error: bool = False) -> None:
        """Skipped: PyTorch Geometric would leave a generated module in the temporary folder."""

    def parameter_blocks(self) -> list[Block]:
        """Each matrix with its bias, and the axes that the pair really has."""
        edge, n_inputs, n_outputs = self.nn[0], self.in_channels, self.out_channels
        return [
            Block([edge.weight, edge.bias], (n_inputs, n_outputs, edge.in_features + 1)),
            Block([self.lin.weight, self.bias], (n_outputs, n_inputs + 1)),
        ]

    def dense(
        self, x: Tensor, networks: Tensor, packed: np.ndarray | None = None, threads: int = 1
    ) -> Tensor:
        """(batch, R, in) and (batch, R, R, views) to (batch, R, out).

        With `packed`, from `fused.pack_edges(networks)`, the fused kernels do the work.
        """
        if packed is None:
            sums = self._chunked_messages(x, networks)
        else:
            sums = FusedMessages.apply(x, self.nn[0].weight, self.nn[0].bias, packed, threads)
        return sums / x.shape[1] + nn.functional.linear(x, self.lin.weight, self.bias)

    def _chunked_messages(self, x: Tensor, networks: Tensor) -> Tensor:
        """Plain PyTorch for any device. Each chunk's weights are built again going backward."""
        row_elements = x.shape[1] * self.in_channels * self.out_channels
        rows = max(1, CHUNK_ELEMENTS // row_elements)
        subjects = max(1, rows // x.shape[1])
        sums = []
        for features, edges in zip(x.split(subjects), networks.split(subjects), strict=True):
            parts = [
                checkpoint(self._messages, features, columns, use_reentrant=False)
                for columns in edges.split(rows, dim=2)
            ]
            sums.append(torch.cat(parts, dim=1))
        return torch.cat(sums)

    def _messages(self, x: Tensor, columns: Tensor) -> Tensor:
        weights = self.nn(columns.transpose(1, 2))
        weights = weights.unflatten(-1, (self.in_channels, self.out_channels)).flatten(2, 3)
        return (x.flatten(1)[:, None, None] @ weights).squeeze(2)
