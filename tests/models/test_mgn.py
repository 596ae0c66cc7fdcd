import numpy as np
import pytest
import torch
from builders import random_networks

from augfedcbt.models.mgn import MGN, UNet


def fitted(networks, steps, depth=2):
    torch.manual_seed(0)
    generator = MGN(networks.mean(dim=3), networks, depth=depth)
    options = {"steps": steps, "batch_size": 8, "learning_rate": 0.01}
    generator.fit(networks.mean(dim=3), networks, np.random.default_rng(0), **options)
    return generator


@pytest.mark.parametrize(("n_regions", "n_views", "depth"), [(2, 1, 2), (13, 3, 4), (70, 2, 1)])
def test_output_is_a_network(n_regions, n_views, depth):
    networks = torch.from_numpy(random_networks(6, n_regions, n_views))
    made = fitted(networks, 3, depth)(10 * torch.randn(2, n_regions, n_regions))
    assert made.shape == (2, n_regions, n_regions, n_views)
    assert torch.equal(made, made.transpose(1, 2))
    assert made.min() >= 0
    assert not made.diagonal(dim1=1, dim2=2).any()


def test_fitting_beats_the_medians_on_new_subjects():
    networks = torch.from_numpy(random_networks(60, 8, 1))
    held_out = networks[40:].mean(dim=3), networks[40:]
    unfitted, medians = fitted(networks[:40], 0).errors(*held_out)
    assert unfitted == pytest.approx(medians)
    assert fitted(networks[:40], 80).errors(*held_out)[0] < 0.7 * medians


def test_the_original_size_has_31_million_parameters():
    with torch.device("meta"):
        count = sum(parameter.numel() for parameter in UNet(7, 6, 64, 4).parameters())
    assert round(count / 1e6) == 31
