"""AugFedCBT (Chen, Wang, Ali and Rekik, OHBM 2024) and the three methods it is compared with."""

from augfedcbt.federation.augmentation import GENERATOR
from augfedcbt.federation.combining import Alone
from augfedcbt.federation.methods.base import Method

TRAINS = (
    "Each site trained a Deep Graph Normalizer (DGN; Gurbuz and Rekik, 2020) of widths {widths} "
    "for {rounds} rounds of {local_steps} steps (batches of {batch_size}, optimiser {optimizer}, "
    "peak learning rate {learning_rate}). "
)
AVERAGES = (
    "After each round the server averaged the weights by count of training subjects "
    "(Fed-CBT; Bayram and Rekik, 2021). "
)
GENERATES = (
    "After {augment_round} rounds each site fitted its own generator (MGN; Pala and Rekik, 2022), "
    "added one shared noise matrix to its subjects' CBTs, and from then on also trained on the "
    "networks generated from them (Chen et al., 2024). "
)
MEDIAN = "A site's template is the element-wise median of its real training subjects' CBTs."

DGN = Method("dgn", TRAINS + MEDIAN, Alone)
AUGDGN = Method("augdgn", TRAINS + GENERATES + MEDIAN, Alone, augmentation=GENERATOR)
FEDCBT = Method("fedcbt", TRAINS + AVERAGES + MEDIAN)
AUGFEDCBT = Method("augfedcbt", TRAINS + AVERAGES + GENERATES + MEDIAN, augmentation=GENERATOR)
