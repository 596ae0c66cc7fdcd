"""AugFedCBT (Chen, Wang, Ali and Rekik, OHBM 2024), and the three methods it is compared with.

1. The sites agree on regions, views and view scales.
2. In federated rounds, each site trains the DGN, and the server averages the weights.
3. Each site fits an MGN from its subjects' CBTs to their networks. It stays there.
4. Each site adds one Gaussian noise matrix to all its CBTs, and generates subjects from them.
5. More rounds follow, on real and generated subjects together.

docs/results.md lists where the defaults depart from the paper.
"""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from augfedcbt.federation.server.poll import Round
from augfedcbt.federation.stage import Stage
from augfedcbt.settings.choices import Choices
from augfedcbt.studies.common.models import Models
from augfedcbt.studies.opening import opening_stages
from augfedcbt.studies.template.aggregation import Alone, FedAvg
from augfedcbt.studies.template.final_templates import FinalTemplates
from augfedcbt.studies.template.groups import CheckLevels, group_model, group_stages
from augfedcbt.studies.template.method import Method
from augfedcbt.studies.template.models.templates import median_template, spread_and_shift
from augfedcbt.studies.template.parts import Generated, GeneratorInput
from augfedcbt.studies.template.settings import AugmentSettings
from augfedcbt.studies.template.training import ServerTraining, Training

if TYPE_CHECKING:
    from augfedcbt.studies.template.models.mgn import MGN

# Tries at the noise's mean before the one that is used. Further ones gain nothing measurable.
_TRIAL_MEANS = 2


# At the server.


def stages(choices: Choices, method: Method) -> list[Stage]:
    """The stages of a study with these `choices` by a `method`. The opening ones are step 1."""
    by = group_model(choices, method)
    models = Models((by,)) if by else None
    pooled = method.one_template or by is not None
    opening = opening_stages(
        choices, models=models, read_alone=True, pooled=pooled, averaged=pooled
    )
    training = [Training(method, rounds), FinalTemplates(method, by_level=by is not None)]
    if by:
        return [*opening, CheckLevels(), *training, *group_stages(by, method)]
    return [*opening, *training]


def rounds(training: ServerTraining) -> Iterator[Round]:
    """Steps 2 to 5 of `training`. Whoever carries a round has it aggregated before the next."""
    yield from training.rounds(until=training.method.augment_round)  # Step 2, with FedAvg.
    if training.method.generator:
        training.augment()  # Steps 3 and 4: each site runs `generate`.
        yield from training.rounds()  # Step 5.


# At a site.


def fit_generator(site: GeneratorInput, cbts: np.ndarray) -> "MGN":
    """Step 3: a U-Net from the `cbts` of the `site`'s training subjects to their networks."""
    from augfedcbt.studies.template.learner import nearest_device
    from augfedcbt.studies.template.models.mgn import MGN, AdditiveMGN, LiteralMGN

    data, settings = site.data, site.settings
    kinds: dict[str, type[MGN]] = {"residual": AdditiveMGN, "unet": MGN, "literal": LiteralMGN}
    return kinds[settings.generator].fitted(
        cbts,
        data.train,
        site.random,
        signed=data.signed,
        device=nearest_device(data.device or settings.device),
        width=settings.generator_width,
        depth=settings.generator_depth,
        steps=settings.generator_steps,
        batch_size=max(settings.generator_batch_size, data.min_subjects),
        learning_rate=settings.generator_learning_rate,
    )


def generate(site: GeneratorInput) -> Generated:
    """Steps 3 and 4: a new subject for each real one S of the `site`, from its CBT C and noise n.

    The paper generates MGN(C + n), whose subjects vary less than half as much as real ones. By
    default it is S + MGN(C + n) - MGN(C), which keeps what the MGN cannot predict of S.
    """
    data, settings = site.data, site.settings
    cbts = site.cbts(data.train)
    edges = cbts[:, *np.triu_indices(cbts.shape[1], 1)]
    deviation = edges.std(axis=0) if settings.directed else edges.std()
    noise = shared_noise(
        cbts.shape[1], settings.noise * deviation, settings.noise_mean, site.random
    )

    mgn = fit_generator(site, cbts)
    quiet = mgn.generate(cbts)
    unexplained = data.train - quiet if settings.directed else 0

    def subjects(noise: np.ndarray) -> np.ndarray:
        noisy = cbts + noise
        if data.signed:
            return mgn.generate(noisy) + unexplained
        # Clipping the CBTs would keep the noise's mean from lowering the weakest edges.
        noisy = noisy if settings.directed else np.maximum(noisy, 0)
        return np.maximum(mgn.generate(noisy) + unexplained, 0)

    if (goal := site.consortium_template) is not None:
        # The noise's mean is the one that takes the site's template to the consortium's. Generated
        # subjects are half of those in the template, so they must move twice as far as it should.
        middle = settings.middle_values(data.min_subjects)
        mean = 2 * (goal - median_template(cbts, middle))
        for _ in range(_TRIAL_MEANS):
            everyone = np.concatenate([cbts, site.cbts(subjects(mean))])
            mean += 2 * (goal - median_template(everyone, 2 * middle))
        noise += mean

    generated = subjects(noise)
    metrics = spread_and_shift(data.train, generated, quiet + unexplained)
    if len(data.validation):
        errors = mgn.errors(site.cbts(data.validation), data.validation)
        metrics |= dict(zip(("generator_error", "median_error"), errors, strict=True))
    return Generated(generated, metrics)


def shared_noise(
    n_regions: int, deviation: float | np.ndarray, mean_bound: float, random: np.random.Generator
) -> np.ndarray:
    """One symmetric Gaussian (R, R) matrix with a zero diagonal.

    Args:
        n_regions: R.
        deviation: One for all edges, or one for each in the upper triangle.
        mean_bound: All edges have one mean, drawn uniformly from within this distance of zero.
        random: Draws both.
    """
    rows, columns = np.triu_indices(n_regions, 1)
    noise = np.zeros((n_regions, n_regions), dtype=np.float32)
    mean = random.uniform(-mean_bound, mean_bound) if mean_bound else 0.0
    noise[rows, columns] = random.normal(mean, deviation, size=len(rows))
    return noise + noise.T


def _augmentation_text(settings: AugmentSettings, federated: bool) -> str:
    number = int(settings.augment_at * settings.rounds)
    text = (
        f"{f'After round {number}' if number else 'Before the first round'} each site fitted its "
        "own generator (MGN; Pala and Rekik, 2022), added one shared noise matrix to its subjects' "
        "CBTs, and from then on also trained on the networks generated from them (Chen et al., "
        "2024)."
    )
    if settings.directed:
        text += (
            " Beyond that paper, a generated subject was a real one plus the generator's response "
            "to the noise, and counted in the site's template."
        )
    if settings.directed and federated:
        text += " The noise's mean was set to take that template to the consortium's."
    return text


AUGFEDCBT = Method(
    "augfedcbt",
    generator=generate,
    aggregation=FedAvg(),
    settings=AugmentSettings,
    description=lambda settings: _augmentation_text(settings, federated=True),
)
FEDCBT = Method("fedcbt", aggregation=FedAvg())
AUGDGN = Method(
    "augdgn",
    generator=generate,
    aggregation=Alone(),
    settings=AugmentSettings,
    description=lambda settings: _augmentation_text(settings, federated=False),
)
DGN = Method("dgn", aggregation=Alone())
