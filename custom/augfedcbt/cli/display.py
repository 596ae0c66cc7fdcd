"""Tables and progress bars in the terminal. Users' text is never read as markup."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pandas as pd

    from augfedcbt.federation.result import Result

_MOST_COLUMNS = 7


def show_table(table: "pd.DataFrame") -> None:
    print(table.to_string(index=False, float_format="{:.3f}".format, na_rep="-"), end="\n\n")


def show_result(result: "Result") -> None:
    from augfedcbt.report import run_tables

    print(f"{result.method} on {len(result.sites)} {'synthetic ' * result.synthetic}site(s)\n")
    show_table(run_tables.cohorts(result))
    if not (generators := run_tables.generators(result)).empty:
        print("Error on validation subjects of each generator, and of the site's median networks")
        show_table(generators)
    if not (scores := run_tables.scores(result)).empty:
        floor = f"; the floor is {result.floor:.3f}" if result.floor else ""
        print(f"Centeredness on test subjects (lower is better{floor})")
        show_table(scores if scores.shape[1] <= _MOST_COLUMNS else scores.iloc[:, :3])
    for warning in result.warnings:
        print(f"Warning: {warning}")


@contextmanager
def progress_bar() -> Iterator[Callable[[str, int, int], None]]:
    """Yields a function of (phase, done, total). Without a terminal it prints a few lines."""
    from rich import progress
    from rich.console import Console

    console = Console(stderr=True)
    columns = (progress.BarColumn(), progress.MofNCompleteColumn(), progress.TimeElapsedColumn())
    plain, shown = not console.is_terminal, set()
    with progress.Progress(
        "{task.description}", *columns, console=console, transient=True, disable=plain
    ) as bar:
        task = bar.add_task("Starting", total=None)

        def update(phase: str, done: int, total: int) -> None:
            bar.update(task, description=phase, completed=done, total=total)
            if plain and (step := (phase, 5 * done // total)) not in shown:
                shown.add(step)
                console.print(f"{phase}: {done}/{total}", highlight=False)

        yield update
