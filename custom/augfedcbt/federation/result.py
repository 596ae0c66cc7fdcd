"""A finished run, and its folder."""

import platform
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import Any, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from augfedcbt.errors import InputError
from augfedcbt.federation.agreement import Agreement, Counts
from augfedcbt.federation.messages import Arrays
from augfedcbt.federation.names import CONSORTIUM
from augfedcbt.federation.settings import Name, SiteName
from augfedcbt.files import read_array, read_arrays, write_array, write_arrays, write_json
from augfedcbt.version import __version__

FORMAT_VERSION = 1
RESULT_FILE = "result.json"
# Its space keeps it apart from every site's name.
BASELINE = "plain average"


class SiteRecord(BaseModel):
    """One site's part in a run. Rounds count from 1, and `history` has a value for each of them.

    `scores` is each template's centeredness on this site's test subjects.
    """

    subjects: Counts
    rounds: list[int] = []
    history: dict[str, list[float | None]] = {}
    generator: dict[str, float] = {}
    scores: dict[str, float] = {}


class Incident(BaseModel):
    site: str
    phase: str
    round: int | None = None
    reason: str


class Result(Agreement):
    """Templates are (R, R), in the order of `regions` and the units of `networks / view_scale`.

    Attributes:
        templates: Each site's template, and "consortium".
        baseline: The plain average of the training networks, if the sites let it leave.
        site_baselines: Each site's own plain average. Only the server's copy has them.
        floor: The least possible centeredness on the pooled test subjects, in a simulation.
        model: The final shared model, which is empty when sites train alone.
    """

    model_config = ConfigDict(arbitrary_types_allowed=True, extra="ignore")

    format_version: int = FORMAT_VERSION
    method: str
    seed: int
    settings: dict[str, Any]
    versions: dict[str, str]
    sites: dict[SiteName, SiteRecord]
    floor: float | None = None
    augment_round: int | None = None
    incidents: list[Incident] = Field(default_factory=list)
    warnings: list[str] = Field(default_factory=list)
    template_names: tuple[Name, ...]
    has_baseline: bool
    has_site_baselines: bool = False
    has_model: bool

    templates: Arrays = Field(default_factory=dict, exclude=True, repr=False)
    baseline: np.ndarray | None = Field(default=None, exclude=True, repr=False)
    site_baselines: Arrays = Field(default_factory=dict, exclude=True, repr=False)
    model: Arrays = Field(default_factory=dict, exclude=True, repr=False)

    @classmethod
    def of(
        cls,
        agreement: Agreement,
        settings: dict[str, Any],
        templates: Arrays,
        baseline: np.ndarray | None,
        model: Arrays,
        **records: Any,
    ) -> Self:
        return cls(
            **agreement.model_dump(),
            method=settings["method"],
            seed=settings["seed"],
            settings=settings,
            versions=software_versions(),
            template_names=tuple(templates),
            has_baseline=baseline is not None,
            has_site_baselines=bool(records.get("site_baselines")),
            has_model=bool(model),
            templates=templates,
            baseline=baseline,
            model=model,
            **records,
        )

    @property
    def template(self) -> np.ndarray:
        """The consortium's template."""
        return self.templates[CONSORTIUM]

    def pooled_scores(self) -> dict[str, float]:
        """Each template's centeredness on the test subjects of all sites that gave scores."""
        scored = [site for site in self.sites.values() if site.scores]
        weights = [site.subjects.test for site in scored]
        return {
            name: float(np.average([site.scores[name] for site in scored], weights=weights))
            for name in (scored[0].scores if scored else ())
        }

    def save(self, folder: str | Path) -> None:
        """Write the folder in place of an earlier result. result.json comes last."""
        folder = Path(folder)
        with suppress(InputError, FileNotFoundError):
            for name in self._read(folder / RESULT_FILE).template_names:
                (folder / "templates" / f"{name}.npy").unlink(missing_ok=True)
                (folder / "baselines" / f"{name}.npy").unlink(missing_ok=True)
            for name in (RESULT_FILE, "baseline.npy", "model.npz"):
                (folder / name).unlink(missing_ok=True)
        for name, template in self.templates.items():
            write_array(folder / "templates" / f"{name}.npy", template)
        if self.baseline is not None:
            write_array(folder / "baseline.npy", self.baseline)
        for name, average in self.site_baselines.items():
            write_array(folder / "baselines" / f"{name}.npy", average)
        if self.model:
            write_arrays(folder / "model.npz", self.model)
        write_json(folder / RESULT_FILE, self.model_dump(mode="json"))

    @classmethod
    def load(cls, folder: str | Path) -> Self:
        """Open a result folder, or a job downloaded from FLARE that holds one."""
        path = find_one(Path(folder), RESULT_FILE, "finished run")
        result = cls._read(path)
        folder = path.parent
        arrays = {
            "templates": {
                name: read_array(folder / "templates" / f"{name}.npy")
                for name in result.template_names
            },
            "baseline": read_array(folder / "baseline.npy") if result.has_baseline else None,
            "site_baselines": {
                name: read_array(folder / "baselines" / f"{name}.npy")
                for name in result.template_names
                if result.has_site_baselines and name != CONSORTIUM
            },
            "model": read_arrays(folder / "model.npz") if result.has_model else {},
        }
        return result.model_copy(update=arrays)

    @classmethod
    def _read(cls, path: Path) -> Self:
        try:
            result = cls.model_validate_json(path.read_bytes())
        except ValidationError as error:
            problem = error.errors()[0]
            raise InputError(
                f"{path} is damaged or from a later release: {'.'.join(map(str, problem['loc']))} "
                f"{problem['msg']}. Copy it again, or upgrade augfedcbt."
            ) from None
        if result.format_version > FORMAT_VERSION:
            raise InputError(f"{path} has format {result.format_version}. Upgrade augfedcbt.")
        return result


def find_one(folder: Path, name: str, what: str) -> Path:
    """The file of this name that lies least deep under a folder."""
    for depth in range(5):
        if found := sorted(folder.glob("*/" * depth + name)):
            if len(found) > 1:
                places = ", ".join(str(path.parent) for path in found[:3])
                raise InputError(f"{folder} holds more than one {what} ({places}). Name one.")
            return found[0]
    raise InputError(f"{folder} holds no {what}: there is no {name} in it. Check the path.")


def software_versions() -> dict[str, str]:
    names = ("nvflare", "torch", "torch-geometric", "numba", "numpy")
    installed = {
        name: found.version for name in names for found in metadata.distributions(name=name)
    }
    return {"augfedcbt": __version__, "python": platform.python_version(), **installed}
