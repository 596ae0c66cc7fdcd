"""DGN forward and backward against NNConv, and the kernels against the processor's peak."""

import argparse
from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np
import torch
from baseline import StockDGN, median_seconds, random_networks

from augfedcbt.models import simd
from augfedcbt.models.dgn import DGN

BATCH = 16


@numba.njit(nogil=True)
def multiply_add_for(steps, memory, views):
    """Twelve independent chains of multiply-adds in registers: as fast as the core can go."""
    bank, factor = simd.load_bank(memory, 0, views), simd.load(memory, 0)
    for _ in range(steps):
        bank = simd.add_affine_gradient(memory, 0, bank, factor)
    simd.store_bank(memory, 0, bank)


def peak_flops():
    steps, views = 10_000_000, (0,) * 12
    memory = np.zeros(13 * simd.LANES, dtype=np.float32)
    seconds = median_seconds(lambda: multiply_add_for(steps, memory, views), 5)
    return steps * len(views) * simd.LANES * 2 / seconds


def kernel_flops(model, n_regions):
    """For each pair and channel: 2V + 4 operations forward and 4V + 8 backward."""
    channels = sum(conv.in_channels * conv.out_channels for conv in model.convolutions)
    return n_regions * (n_regions + 1) / 2 * channels * (6 * model.n_views + 12)


def measure(n_regions, device, peak):
    networks = torch.from_numpy(random_networks(BATCH, n_regions)).to(device)
    model, stock = DGN().to(device), StockDGN().to(device)

    def wait():
        networks[0, 0, 0].cpu()

    def baseline():
        for network in networks:
            stock(network).sum().backward()
        wait()

    def ours():
        model(networks).sum().backward()
        wait()

    slow = median_seconds(baseline, 15 if n_regions < 100 else 3) / BATCH
    fast = median_seconds(ours, 100 if n_regions < 100 else 10) / BATCH
    line = f"{n_regions} regions: NNConv {slow * 1e3:.2f} ms a subject, ours {fast * 1e3:.3f} ms"
    line += f", {slow / fast:.1f}x"
    if device == "cpu":
        flops = kernel_flops(model, n_regions) / fast
        model.threads = 2
        threaded = median_seconds(ours, 10) / BATCH
        line += f"; {flops / 1e9:.0f} GFLOP/s, {flops / peak:.0%} of peak"
        line += f"; two threads {fast / threaded:.1f}x one"
    print(line)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    device = parser.parse_args().device
    torch.set_num_threads(1)
    peak = peak_flops()
    # Virtual cores may share one multiplier, and then a second thread cannot help.
    with ThreadPoolExecutor(2) as pool:
        both = sum(run.result() for run in [pool.submit(peak_flops) for _ in range(2)])
    print(
        f"{simd.LANES} lanes, measured peak of one core {peak / 1e9:.0f} GFLOP/s; "
        f"two threads {both / peak:.1f}x one"
    )
    for n_regions in (35, 148):
        measure(n_regions, device, peak)
