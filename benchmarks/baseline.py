"""The baseline of every benchmark: PyTorch Geometric's NNConv, called subject by subject."""

import time
from functools import cache
from itertools import pairwise

import numpy as np
import torch
from torch import nn
from torch_geometric.nn import NNConv

from augfedcbt.data.cohort import morphological_networks


class StockDGN(nn.Module):
    def __init__(self, n_views=6, widths=(36, 24, 5)):
        super().__init__()
        self.convolutions = nn.ModuleList(
            NNConv(a, b, nn.Sequential(nn.Linear(n_views, a * b), nn.ReLU()), aggr="mean")
            for a, b in pairwise((1, *widths))
        )

    def forward(self, network):
        """One subject's (R, R, views) to its CBT."""
        edge_index = complete_graph(len(network), network.device)
        x = network.new_ones(len(network), 1)
        for convolution in self.convolutions:
            x = convolution(x, edge_index, network.flatten(0, 1)).relu()
        return (x[:, None] - x[None]).abs().sum(-1)


@cache
def complete_graph(n_regions, device):
    regions = torch.arange(n_regions, device=device)
    return torch.cartesian_prod(regions, regions).T.contiguous()


def random_networks(n_subjects, n_regions, n_views=6, seed=0):
    random = np.random.default_rng(seed)
    typical = random.normal(size=(n_regions, n_views))
    return morphological_networks(typical + 0.3 * random.normal(size=(n_subjects, *typical.shape)))


def median_seconds(work, repeats, clock=time.perf_counter):
    work()
    seconds = []
    for _ in range(repeats):
        start = clock()
        work()
        seconds.append(clock() - start)
    return float(np.median(seconds))
