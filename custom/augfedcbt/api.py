"""Whole steps for Python programs and the command line. docs/python.md shows them in use."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from augfedcbt.data.cohort import Cohort, load_cohort
from augfedcbt.data.compatibility import Outline, incompatibilities
from augfedcbt.data.synthetic import synthetic_cohorts
from augfedcbt.errors import InputError
from augfedcbt.federation import result as stored
from augfedcbt.federation.checkpoint import CHECKPOINT_FILE, Checkpoint
from augfedcbt.federation.loop import run_in_process
from augfedcbt.federation.messages import Refusal
from augfedcbt.federation.names import CONSORTIUM, check_site_name
from augfedcbt.federation.settings import Settings
from augfedcbt.federation.split import split_subjects
from augfedcbt.files import write_arrays
from augfedcbt.flare.job import render_job
from augfedcbt.flare.layout import STATUS_FILE, Status, deployment_failures
from augfedcbt.flare.simulation import Simulation, Watcher

# Matplotlib, pandas and SciPy take seconds to import, so each step imports what it needs.
if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from augfedcbt.evaluation.comparison import Comparison
    from augfedcbt.evaluation.experiment import Experiment
    from augfedcbt.evaluation.scoring import SubjectScores

PathLike = str | Path
Cohorts = Mapping[str, Cohort | PathLike] | Sequence[PathLike]
CBTS_FORMAT_VERSION = 1


class Result(stored.Result):
    """A finished run: its `templates`, `regions`, `sites` with their scores, and `settings`."""

    def plot(self, template: str = CONSORTIUM) -> "Figure":
        """A heatmap of one template, with its regions' names."""
        from augfedcbt.report.run import template_figure

        return template_figure(self, template)

    def report(self, folder: PathLike) -> Path:
        """Write report.html with its figures and tables, and return the page's path."""
        from augfedcbt.report.run import run_report

        return run_report(self).save(Path(folder))


def load_result(folder: PathLike) -> Result:
    """Open a result folder, or a job downloaded from FLARE."""
    failure, refused = None, []
    with suppress(InputError):
        job = stored.find_one(Path(folder), STATUS_FILE, "job").parent
        failure, refused = Status.read(job).failure, deployment_failures(job)
    if failure and not (Path(folder) / stored.RESULT_FILE).exists():
        raise InputError(" ".join([f"{folder} holds a job that failed: {failure}", *refused]))
    result = Result.load(folder)
    return result.model_copy(update={"warnings": [*refused, *result.warnings]})


def run(cohorts: Cohorts, **settings: Any) -> Result:
    """Run a method in this process, without FLARE. The templates are those of `simulate`."""
    from augfedcbt.evaluation.measures import pooled_floor

    checked = Settings.parse(settings)
    loaded = _load_sites(_by_site(cohorts), checked)
    result = run_in_process(loaded, checked)
    return Result(**dict(result)).model_copy(update={"floor": pooled_floor(result, loaded)})


def simulate(
    cohorts: Cohorts, out: PathLike, *, progress: Watcher | None = None, **settings: Any
) -> Result:
    """Run a method in FLARE's simulator, and write the result and its report to `out`.

    Args:
        cohorts: Files, each a site named after its stem; or cohorts or files by site name.
        settings: Any key of docs/settings.md, such as `method` and `seed`.
    """
    checked, sites = Settings.parse(settings), _by_site(cohorts)
    _load_sites(sites, checked)
    Simulation(Path(out)).start(sites, checked, progress)
    return _reported(out)


def demo(out: PathLike = "demo", *, progress: Watcher | None = None, **settings: Any) -> Result:
    """`simulate` on three synthetic hospitals, whose cohorts are kept in `out`."""
    Settings.parse(settings)
    paths = []
    for name, cohort in synthetic_cohorts().items():
        paths.append(Path(out) / "cohorts" / f"{name}.npz")
        cohort.save(paths[-1])
    return simulate(paths, out, progress=progress, **settings)


def resume(folder: PathLike, *, progress: Watcher | None = None, **changes: Any) -> Result:
    """Finish an interrupted `simulate`. `changes` may be `min_sites` and the time-outs."""
    simulation = Simulation(Path(folder))
    if simulation.resumable:
        simulation.resume(changes, progress)
    elif not (Path(folder) / stored.RESULT_FILE).exists():
        raise InputError(
            f"{folder} holds no simulation that got as far as starting. Run `augfedcbt simulate` "
            "again, or for a deployed job's checkpoint, add --out."
        )
    return _reported(folder)


def write_job(out: PathLike, *, bundle_code: bool = False, **settings: Any) -> None:
    """Write a job for `nvflare job submit` or `nvflare simulator`."""
    render_job(Settings.parse(settings), Path(out), bundle_code=bundle_code)


def write_resume_job(
    checkpoint: PathLike, out: PathLike, *, bundle_code: bool = False, **changes: Any
) -> int:
    """Write a job that continues from a checkpoint, or a folder with one. Gives the rounds done."""
    path = Path(checkpoint)
    path = path if path.is_file() else stored.find_one(path, CHECKPOINT_FILE, "checkpoint")
    state = Checkpoint.load(path).with_settings(changes)
    render_job(state.settings, Path(out), bundle_code=bundle_code, resume=state)
    return state.rounds_done


def reproduce(
    cohort: PathLike,
    out: PathLike,
    *,
    methods: Sequence[str] = (),
    workers: int | None = None,
    progress: Callable[[int, int], None] | None = None,
    **settings: Any,
) -> "Experiment":
    """Run or continue the paper's experiment. `settings` are design keys and training settings.

    It starts worker processes, so a script must call it under `if __name__ == "__main__":`.
    """
    from augfedcbt.evaluation.experiment import plan_experiment, run_experiment

    experiment = plan_experiment(Path(cohort), Path(out), methods, settings)
    run_experiment(experiment, Path(cohort), workers, progress)
    _report_experiment(experiment)
    return experiment


def write_report(folder: PathLike) -> Path:
    """Write the report of a run, a downloaded job or an experiment, and return the page's path."""
    from augfedcbt.evaluation.experiment import PLAN_FILE, Experiment

    if (Path(folder) / PLAN_FILE).exists():
        return _report_experiment(Experiment.load(Path(folder)))
    return load_result(folder).report(folder)


def compare(
    a: Result | PathLike, b: Result | PathLike, out: PathLike | None = None
) -> "Comparison":
    """Where two runs' templates differ. With `out`, write the comparison's report there."""
    from augfedcbt.evaluation.comparison import Comparison
    from augfedcbt.report.comparison import comparison_report

    comparison = Comparison(_as_result(a), _as_result(b))
    if out is not None:
        if (Path(out) / stored.RESULT_FILE).exists():
            raise InputError(
                f"{out} holds a run, whose report would be lost. Choose another --out."
            )
        names = [f"a {r.method} run" if isinstance(r, Result) else Path(r).name for r in (a, b)]
        comparison_report(comparison, *names).save(Path(out))
    return comparison


def score(
    result: Result | PathLike,
    cohort: Cohort | PathLike,
    out: PathLike | None = None,
    *,
    template: str = CONSORTIUM,
) -> "SubjectScores":
    """Each subject's CBT, distance and deviating regions. With `out`, write them there."""
    from augfedcbt.evaluation.scoring import score_subjects
    from augfedcbt.tables import write_table

    result, cohort = _as_result(result), _as_cohort(cohort)
    scores = score_subjects(result, cohort, template)
    if out is not None:
        write_table(Path(out) / "subjects.csv", scores.table)
        write_table(Path(out) / "deviations.csv", scores.deviations.reset_index())
        names = {"subjects": np.array(cohort.subjects), "regions": np.array(result.regions)}
        content = {"format_version": CBTS_FORMAT_VERSION, "cbts": scores.cbts}
        write_arrays(Path(out) / "cbts.npz", content | names)
    return scores


def _as_result(result: Result | PathLike) -> Result:
    return result if isinstance(result, Result) else load_result(result)


def _as_cohort(cohort: Cohort | PathLike) -> Cohort:
    return cohort if isinstance(cohort, Cohort) else load_cohort(cohort)


def _by_site(cohorts: Cohorts) -> dict[str, Cohort | Path]:
    if isinstance(cohorts, PathLike):
        cohorts = [cohorts]
    pairs = (
        cohorts.items() if isinstance(cohorts, Mapping) else [(Path(p).stem, p) for p in cohorts]
    )
    sites: dict[str, Cohort | Path] = {}
    for name, cohort in pairs:
        try:
            check_site_name(name)
        except InputError as error:
            raise InputError(f"A site is named after its file, and {error}") from None
        if name.lower() in map(str.lower, sites):
            raise InputError(f"Two cohorts would both be the site {name}. Rename one file.")
        sites[name] = cohort if isinstance(cohort, Cohort) else Path(cohort)
    return sites


def _load_sites(sites: Mapping[str, Cohort | Path], settings: Settings) -> dict[str, Cohort]:
    """Refuses at once what the job's first phase would refuse after FLARE has started."""
    if len(sites) < (settings.min_sites or 1):
        raise InputError(f"min_sites is {settings.min_sites or 1}, but {len(sites)} are given.")
    if settings.sites and set(settings.sites) != set(sites):
        raise InputError(f"sites is {', '.join(settings.sites)}, but {', '.join(sites)} are given.")
    cohorts = {name: _as_cohort(cohort) for name, cohort in sites.items()}
    outlines = {}
    for name, cohort in cohorts.items():
        try:
            training = split_subjects(len(cohort), name, settings).train
        except Refusal as refusal:
            raise InputError(f"{name} cannot take part: {refusal}") from None
        outlines[name] = Outline.of(cohort.select(training))
    if problems := incompatibilities(outlines, settings.unit_ratio):
        raise InputError("The sites cannot train together. " + " ".join(problems))
    return cohorts


def _reported(folder: PathLike) -> Result:
    result = load_result(folder)
    result.report(folder)
    return result


def _report_experiment(experiment: "Experiment") -> Path:
    from augfedcbt.report.experiment import write_experiment_report

    return write_experiment_report(experiment)
