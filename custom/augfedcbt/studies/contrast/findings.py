"""What a reader must be told of a contrast's tests."""

from augfedcbt.data.labels import column_name
from augfedcbt.federation.result import Result
from augfedcbt.studies.contrast.result import Contrast
from augfedcbt.studies.contrast.tables import ALPHA, SKEWED, all_tests, quality_table


def add_remarks(contrast: Contrast, result: Result, asked: bool) -> None:
    """Add the warnings and notes on skew, on pooled errors and on scan quality.

    Args:
        asked: The study looked for a measure of quality.
    """
    balance = quality_table(contrast)
    for name, families in all_tests(contrast, result).items():
        start, tables = f"Model {name}: " if name else "", list(families.values())
        if skewed := sum((table["withheld"] == SKEWED).sum() for table in tables):
            result.warnings.append(
                f"{start}{skewed} test(s) have a p-value withheld that would have been below 5%: "
                f"{SKEWED}. Their effects stand. A larger small group would settle them."
            )
        if pooled := contrast.models[name].pooled_errors:
            result.notes.append(
                f"{start}The standard errors of {pooled} are pooled by region, as each edge's own "
                "robust error could have shown a person, alone or beside an earlier fit. They are "
                "near HC2's, and edges.csv marks them. The effects are unchanged."
            )
        if not contrast.quality or not contrast.models[name].quality_df:
            continue
        edges = families.get("edges")
        if edges is not None and edges["t"].count() and "q_adjusted" not in edges:
            result.warnings.append(
                f"{start}The edges were not adjusted for scan quality, as their two fits together "
                "would have shown a few people. That takes a value of "
                f"{contrast.quality.name} for everyone."
            )
        tables = [table for table in tables if "q_adjusted" in table]
        found = sum((table["q"] < ALPHA).sum() for table in tables)
        left = sum(((table["q"] < ALPHA) & (table["q_adjusted"] < ALPHA)).sum() for table in tables)
        differs = not balance.empty and (balance["p"][balance["model"] == name] < ALPHA).any()
        if differs and left < found:
            term = ":".join(map(column_name, contrast.models[name].term.name.split(":")))
            result.warnings.append(
                f"{start}Scan quality ({column_name(contrast.quality.name)}) goes with {term}, and "
                f"only {left} of the {found} findings at a false discovery rate of 5% survive "
                "adjusting for it. Read the adjusted q beside q."
            )
    if contrast.quality is None:
        result.notes.append(
            "Whether scan quality explains a difference is an open question, as "
            + (
                "the sites share no known measure of it. Import FreeSurfer's SurfaceHoles or each "
                "scan's mean_fd, or name a column with quality=."
                if asked
                else "the study was run with quality=none."
            )
        )
