"""Federated connectional brain templates on NVIDIA FLARE. docs/python.md describes these names."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from augfedcbt.errors import AugFedCBTError, InputError, RunError
from augfedcbt.version import __version__

if TYPE_CHECKING:
    from augfedcbt.api import (
        Result,
        compare,
        demo,
        load_result,
        reproduce,
        resume,
        run,
        score,
        simulate,
        write_job,
        write_report,
        write_resume_job,
    )
    from augfedcbt.data.abide import fetch_abide
    from augfedcbt.data.cohort import Cohort, load_cohort
    from augfedcbt.data.importing import import_cohort
    from augfedcbt.data.synthetic import synthetic_cohorts
    from augfedcbt.flare.kit import init_site
    from augfedcbt.models.dgn import DGN

__all__ = [
    "DGN",
    "AugFedCBTError",
    "Cohort",
    "InputError",
    "Result",
    "RunError",
    "__version__",
    "compare",
    "demo",
    "fetch_abide",
    "import_cohort",
    "init_site",
    "load_cohort",
    "load_result",
    "reproduce",
    "resume",
    "run",
    "score",
    "simulate",
    "synthetic_cohorts",
    "write_job",
    "write_report",
    "write_resume_job",
]
_OUTSIDE_API = {
    "Cohort": "data.cohort",
    "DGN": "models.dgn",
    "fetch_abide": "data.abide",
    "import_cohort": "data.importing",
    "init_site": "flare.kit",
    "load_cohort": "data.cohort",
    "synthetic_cohorts": "data.synthetic",
}


def __getattr__(name: str) -> Any:
    """Names load on first use, so that the command line and FLARE's server start quickly."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_OUTSIDE_API.get(name, 'api')}"), name)


def __dir__() -> list[str]:
    return __all__
