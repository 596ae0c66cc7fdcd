"""This project's own learned method. docs/results.md shows what each ingredient gives."""

from augfedcbt.federation.augmentation import GUIDED
from augfedcbt.federation.methods.base import Method
from augfedcbt.federation.methods.paper import AVERAGES, TRAINS

AUGFEDCBT_PLUS = Method(
    "augfedcbt-plus",
    TRAINS + AVERAGES + "Each region had a learned embedding, and the loss asked a subject's CBT "
    "to keep {individuality:.0%} of that subject's deviation from the mean. Each site also trained "
    "on copies of its subjects, shifted by twice the difference between the consortium's mean "
    "networks and its own. A site's template is the element-wise median of the CBTs of its real "
    "and shifted subjects.",
    augmentation=GUIDED,
    defaults={
        "widths": (36, 24, 16),
        "region_embeddings": True,
        "individuality": 0.35,
        "augment_at": 0.0,
    },
)
