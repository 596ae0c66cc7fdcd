"""Training a DGN at a site."""

import math
import warnings
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from augfedcbt.federation.learner import LocalRound, Workbench
from augfedcbt.federation.messages import Arrays, Message
from augfedcbt.federation.names import random_stream
from augfedcbt.federation.settings import Settings
from augfedcbt.models import initialisation
from augfedcbt.models.dgn import DGN
from augfedcbt.models.loss import DGNLoss
from augfedcbt.models.optimizers import make_optimizer, optimizer_state
from augfedcbt.models.repeatable import repeatable
from augfedcbt.models.templates import median_template

WARM_UP = 0.05
_CHUNK_EDGES = 2**20


def initial_weights(settings: Settings, n_regions: int, n_views: int) -> Arrays:
    return initialisation.initial_weights(
        random_stream(settings.seed, "start"),
        n_regions,
        n_views,
        settings.widths,
        region_embeddings=settings.region_embeddings,
    )


class DGNLearner:
    def __init__(self, bench: Workbench) -> None:
        self.bench, self.settings = bench, bench.settings
        self.device = _device(self.settings.device)
        _, n_regions, _, n_views = bench.train.shape
        embedded = n_regions if self.settings.region_embeddings else None
        with repeatable():
            self.network = DGN(n_views, self.settings.widths, n_regions=embedded).to(self.device)
        self.network.threads = bench.threads
        groups = [bench.train] if bench.generated is None else [bench.train, bench.generated]
        self.groups = [torch.from_numpy(group).to(self.device) for group in groups]

    @cached_property
    def loss(self) -> DGNLoss:
        # Dividing each view by its consortium-wide mean has already given it its DGN weight.
        weights = torch.ones(self.network.n_views, device=self.device)
        return DGNLoss(*self.groups, view_weights=weights)

    @cached_property
    def _mean_network(self) -> Tensor:
        return torch.stack([group.mean(dim=(0, 3)) for group in self.groups]).mean(dim=0)

    def train(self, model: Arrays, state: Message, round_: int) -> LocalRound:
        settings = self.settings
        random = random_stream(settings.seed, self.bench.site, "batches", round_)
        self._load(model)
        optimizer = make_optimizer(self.network, settings.optimizer, state)
        total = 0.0
        with repeatable():
            for step in range(round_ * settings.local_steps, (round_ + 1) * settings.local_steps):
                loss = self._batch_loss(self._draw_batch(random))
                self.network.zero_grad()
                loss.backward()
                for group in optimizer.param_groups:
                    group["lr"] = self._learning_rate(step)
                optimizer.step()
                total += loss.item()
        update = {name: value - model[name] for name, value in _weights_of(self.network).items()}
        return LocalRound(update, optimizer_state(optimizer), total / settings.local_steps)

    def template(self, model: Arrays) -> np.ndarray:
        bench, augmentation = self.bench, self.settings.recipe.augmentation
        cbts = [self.cbts(model, bench.train)]
        if bench.generated is not None and augmentation and augmentation.in_template:
            cbts.append(self.cbts(model, bench.generated))
        return median_template(np.concatenate(cbts))

    def cbts(self, model: Arrays, networks: np.ndarray) -> np.ndarray:
        self._load(model)
        chunks = torch.from_numpy(networks).split(max(1, _CHUNK_EDGES // networks.shape[1] ** 2))
        with repeatable(), torch.no_grad():
            return np.concatenate([self.network(c.to(self.device)).cpu().numpy() for c in chunks])

    def _load(self, model: Arrays) -> None:
        self.network.load_state_dict({name: torch.tensor(value) for name, value in model.items()})

    def _draw_batch(self, random: np.random.Generator) -> Tensor:
        """Distinct subjects, each real or generated, and never fewer than the policy's minimum."""
        size = max(self.settings.batch_size, self.bench.min_subjects)
        rows = random.permutation(len(self.bench.train))[:size]
        groups = (random.random(len(rows)) * len(self.groups)).astype(int)
        return torch.stack([self.groups[g][row] for g, row in zip(groups, rows, strict=True)])

    def _batch_loss(self, batch: Tensor) -> Tensor:
        cbts = self.network(batch)
        if self.settings.individuality:
            # The loss is then least for the centre plus this share of the subject's own deviation.
            cbts = cbts - self.settings.individuality * (batch.mean(dim=3) - self._mean_network)
        return self.loss(cbts) / self.loss.n_terms

    def _learning_rate(self, step: int) -> float:
        progress = (step + 0.5) / (self.settings.rounds * self.settings.local_steps)
        cosine = (1 + math.cos(math.pi * progress)) / 2
        return self.settings.learning_rate * min(1, progress / WARM_UP) * cosine


def _weights_of(network: DGN) -> Arrays:
    return {name: value.cpu().numpy().copy() for name, value in network.state_dict().items()}


def _device(name: str) -> torch.device:
    if name != "cpu" and not torch.cuda.is_available():
        warnings.warn(f"device={name} is not present here, so the CPU is used.", stacklevel=2)
        return torch.device("cpu")
    return torch.device(name)
