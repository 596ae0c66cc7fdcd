"""Ways for a site to make one more subject from each of its training subjects."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from augfedcbt.federation.learner import Workbench
from augfedcbt.federation.messages import Message
from augfedcbt.federation.names import random_stream

Generated = tuple[np.ndarray, dict[str, float]]


@dataclass(frozen=True)
class Augmentation:
    """`make` takes the server's request and gives the new networks, with metrics to report.

    Attributes:
        guided: The request holds the consortium's mean networks, as "guide".
        in_template: The site's template is the median over the new subjects too.
    """

    make: Callable[[Workbench, Message], Generated]
    guided: bool = False
    in_template: bool = False


def shared_noise(cbts: np.ndarray, strength: float, random: np.random.Generator) -> np.ndarray:
    """One symmetric Gaussian matrix, of `strength` times the deviation of the CBTs' edges."""
    rows, columns = np.triu_indices(cbts.shape[1], 1)
    noise = np.zeros(cbts.shape[1:], dtype=np.float32)
    deviation = strength * cbts[:, rows, columns].std()
    noise[rows, columns] = random.normal(scale=deviation, size=len(rows))
    return noise + noise.T


def generate(bench: Workbench, request: Message) -> Generated:
    """Fit an MGN from the site's CBTs to its subjects, and run it on the CBTs plus shared noise."""
    # PyTorch takes seconds to import, and most users of this module only want its names.
    import torch

    from augfedcbt.federation.training import DGNLearner, repeatable
    from augfedcbt.models.mgn import MGN

    settings, learner = bench.settings, DGNLearner(bench)
    random = random_stream(settings.seed, bench.site, "generator")

    def tensor(array: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(array).to(learner.device)

    cbts = learner.cbts(request["model"], bench.train)
    noisy = np.maximum(cbts + shared_noise(cbts, settings.noise, random), 0)
    pairs = tensor(cbts), learner.groups[0]
    metrics = {}
    with repeatable(random):
        generator = MGN(*pairs, settings.generator_width, settings.generator_depth)
        generator.fit(
            *pairs,
            random,
            steps=settings.generator_steps,
            batch_size=settings.generator_batch_size,
            learning_rate=settings.generator_learning_rate,
        )
        if len(bench.validation):
            held_out = learner.cbts(request["model"], bench.validation)
            errors = generator.errors(tensor(held_out), tensor(bench.validation))
            metrics = dict(zip(("generator_error", "median_error"), errors, strict=True))
        with torch.no_grad():
            return generator(tensor(noisy)).cpu().numpy(), metrics


def mirror(bench: Workbench, request: Message) -> Generated:
    """Copies shifted so that, with the real subjects, their mean is the consortium's.

    They are not clipped at zero, which would move that mean.
    """
    gap = request["guide"] - bench.train.mean(axis=0, dtype=np.float64)
    return bench.train + (gap + gap.swapaxes(0, 1)).astype(np.float32), {}


GENERATOR = Augmentation(generate)
GUIDED = Augmentation(mirror, guided=True, in_template=True)
