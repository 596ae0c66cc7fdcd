"""Every method of making a template, by name."""

from augfedcbt.learning.method import MethodEntry
from augfedcbt.methods import median, paper, plus, time_weighted

METHODS: dict[str, MethodEntry] = {
    entry.name: entry
    for entry in (
        paper.DGN,
        paper.AUGDGN,
        paper.FEDCBT,
        paper.AUGFEDCBT,
        time_weighted.FEDCBT_TW,
        plus.AUGFEDCBT_PLUS,
        median.FEDMEDIAN,
    )
}
