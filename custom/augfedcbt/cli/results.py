"""Commands that work on finished runs."""

from pathlib import Path
from typing import Annotated

from typer import Argument

import augfedcbt
from augfedcbt.cli.display import show_table
from augfedcbt.cli.options import text


def report(
    folder: Annotated[Path, Argument(metavar="DIR", help="A run, downloaded job or experiment.")],
) -> None:
    """Write report.html, with each figure as SVG and PNG and each table as CSV.

    \b
    Example:
      augfedcbt report run
    """
    print(f"Report: {augfedcbt.write_report(folder)}")


def compare(
    run_a: Path,
    run_b: Path,
    out: Annotated[Path, text("DIR", "By default, comparison.")] = Path("comparison"),
) -> None:
    """Show where two groups' templates differ.

    \b
    Example:
      augfedcbt simulate autism/*.npz --out autism_run --scale-from controls_run
      augfedcbt compare autism_run controls_run
    """
    from augfedcbt.evaluation.comparison import CAVEAT

    comparison = augfedcbt.compare(run_a, run_b, out)
    print(f"{run_a} minus {run_b}\n")
    for table in (comparison.regions.head(5), comparison.edges.head(5), comparison.sites):
        if not table.empty:
            show_table(table)
    print(*comparison.notes, CAVEAT, f"Report: {out / 'report.html'}", sep="\n")


def score(
    run: Path,
    cohort: Path,
    out: Annotated[Path, text("DIR", "By default, scores.")] = Path("scores"),
    template: Annotated[str, text("NAME", "A site; by default, consortium.")] = "consortium",
) -> None:
    """At a site: each subject's CBT, distance and most deviating regions.

    \b
    Example:
      augfedcbt score run new_patients.npz --out scores
    """
    table = augfedcbt.score(run, cohort, out, template=template).table
    print(f"The furthest of {len(table)} subject(s) from the template")
    show_table(table.nlargest(5, "cbt_distance").iloc[:, :4])
    print(f"Wrote {out}. It describes single subjects, so keep it at the site.")
