"""Making subjects with a generator that is fitted at the site, and stays there."""

from functools import partial
from typing import Annotated, Self

import numpy as np
from pydantic import Field, model_validator

from augfedcbt.federation.choices import Choices
from augfedcbt.federation.messages import Arrays
from augfedcbt.federation.names import random_stream
from augfedcbt.federation.settings import Amount, Count, Positive, SettingsGroup
from augfedcbt.learning.dgn_options import DGNSettings
from augfedcbt.learning.learner import Learner, TrainingData
from augfedcbt.learning.method import Augmentation, AugmentSettings, Generated

# The original's deepest level has 1,024.
_MOST_CHANNELS = 4096


class GeneratorSettings(SettingsGroup):
    """docs/settings.md explains each key."""

    noise: Amount = 0.2
    generator_width: Count = 8
    generator_depth: Annotated[Count, Field(le=6)] = 2
    generator_steps: Count = 200
    generator_batch_size: Annotated[Count, Field(ge=2)] = 8
    generator_learning_rate: Positive = 0.01

    @model_validator(mode="after")
    def _fit_in_memory(self) -> Self:
        if self.generator_width * 2**self.generator_depth > _MOST_CHANNELS:
            raise ValueError("generator_width is too large for memory. The original has 64.")
        return self


def generator_augmentation(choices: Choices) -> Augmentation:
    """The paper's augmentation: an MGN, run on the site's CBTs plus one shared noise matrix."""
    make = partial(_generate, choices.take(GeneratorSettings), choices.take(DGNSettings).device)
    return Augmentation(choices.take(AugmentSettings), make)


def shared_noise(cbts: np.ndarray, strength: float, random: np.random.Generator) -> np.ndarray:
    """One symmetric Gaussian matrix, of `strength` times the deviation of the CBTs' edges."""
    rows, columns = np.triu_indices(cbts.shape[1], 1)
    noise = np.zeros(cbts.shape[1:], dtype=np.float32)
    deviation = strength * cbts[:, rows, columns].std()
    noise[rows, columns] = random.normal(scale=deviation, size=len(rows))
    return noise + noise.T


def _generate(
    settings: GeneratorSettings,
    device_name: str,
    data: TrainingData,
    learner: Learner,
    model: Arrays,
    consortium_mean: np.ndarray | None,
) -> Generated:
    # PyTorch takes seconds to import, and most users of this module only want its names.
    import torch

    from augfedcbt.learning.dgn_learner import nearest_device
    from augfedcbt.models.mgn import MGN
    from augfedcbt.models.repeatable import repeatable

    random = random_stream(data.seed, data.site, "generator")
    device = nearest_device(data.device or device_name)

    def tensor(array: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(array).to(device)

    cbts = learner.cbts(model, data.train)
    noisy = np.maximum(cbts + shared_noise(cbts, settings.noise, random), 0)
    pairs = tensor(cbts), tensor(data.train)
    metrics = {}
    with repeatable(random):
        generator = MGN(*pairs, settings.generator_width, settings.generator_depth)
        generator.fit(
            *pairs,
            random,
            steps=settings.generator_steps,
            batch_size=max(settings.generator_batch_size, data.min_subjects),
            learning_rate=settings.generator_learning_rate,
        )
        if len(data.validation):
            held_out = learner.cbts(model, data.validation)
            errors = generator.errors(tensor(held_out), tensor(data.validation))
            metrics = dict(zip(("generator_error", "median_error"), errors, strict=True))
        with torch.no_grad():
            return generator(tensor(noisy)).cpu().numpy(), metrics
