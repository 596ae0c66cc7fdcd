"""Every method, by name."""

from augfedcbt.federation.methods import median, paper, plus, time_weighted
from augfedcbt.federation.methods.base import Method

METHODS: dict[str, Method] = {
    method.name: method
    for method in (
        paper.DGN,
        paper.AUGDGN,
        paper.FEDCBT,
        paper.AUGFEDCBT,
        time_weighted.FEDCBT_TW,
        plus.AUGFEDCBT_PLUS,
        median.FEDMEDIAN,
    )
}
