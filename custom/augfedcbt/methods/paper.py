"""AugFedCBT (Chen, Wang, Ali and Rekik, OHBM 2024) and the three methods it is compared with."""

from functools import partial

from augfedcbt.federation.choices import Choices
from augfedcbt.federation.result import Result
from augfedcbt.learning.augmentation import generator_augmentation
from augfedcbt.learning.combining import Alone, FedAvg
from augfedcbt.learning.dgn_method import dgn_method
from augfedcbt.learning.method import Method, MethodEntry

AVERAGES = (
    "After each round the server averaged the weights by count of training subjects "
    "(Fed-CBT; Bayram and Rekik, 2021)."
)
MEDIAN = "A site's template is the element-wise median of its real training subjects' CBTs."


def _build(choices: Choices, *, averages: bool, augments: bool) -> Method:
    def describe(result: Result) -> str:
        sentences = [AVERAGES] if averages else []
        if augments:
            sentences.append(
                f"After {result.augment_round} rounds each site fitted its own generator (MGN; "
                "Pala and Rekik, 2022), added one shared noise matrix to its subjects' CBTs, and "
                "from then on also trained on the networks generated from them (Chen et al., 2024)."
            )
        return " ".join([*sentences, MEDIAN])

    augmentation = generator_augmentation(choices) if augments else None
    return dgn_method(
        choices, FedAvg() if averages else Alone(), describe, augmentation=augmentation
    )


DGN = MethodEntry("dgn", partial(_build, averages=False, augments=False))
AUGDGN = MethodEntry("augdgn", partial(_build, averages=False, augments=True))
FEDCBT = MethodEntry("fedcbt", partial(_build, averages=True, augments=False))
AUGFEDCBT = MethodEntry("augfedcbt", partial(_build, averages=True, augments=True))
