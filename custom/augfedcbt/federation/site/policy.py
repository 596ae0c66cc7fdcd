"""A site's own settings: its cohorts by name, and the policy that wins over any job."""

from collections.abc import Collection
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from augfedcbt.data.cohort import Cohort, load_cohort
from augfedcbt.errors import InputError
from augfedcbt.federation.messages import MIN_SUBJECTS, Kind, Refusal
from augfedcbt.federation.settings import (
    Count,
    Fraction,
    Listed,
    Name,
    Positive,
    SiteName,
    StudySettings,
    Validated,
    read_yaml,
)

SITE_FILE = "augfedcbt.yaml"
# What a site file without `allow` means. Never add to it: an upgrade must permit nothing new.
FIRST_KINDS = (
    Kind.STATISTICS,
    Kind.WEIGHTS,
    Kind.MEAN_NETWORKS,
    Kind.MEDIAN_SUMS,
    Kind.TEMPLATE,
    Kind.BASELINE,
    Kind.METRICS,
    Kind.SCORES,
)
Device = Annotated[str, Field(pattern=r"^(cpu|cuda(:\d+)?)$")]
Fingerprint = Annotated[
    str, Field(pattern=r"^[0-9a-f]{64}$"), BeforeValidator(lambda text: str(text).strip().lower())
]


class Policy(Validated):
    """docs/deployment.md explains each key."""

    min_subjects: Count = MIN_SUBJECTS
    allow: Annotated[tuple[Kind, ...], Listed] = FIRST_KINDS
    require: Literal["nothing", "secure", "private"] = "nothing"
    epsilon_budget: Positive | None = None
    delta_budget: Annotated[Fraction, Field(gt=0)] = 1e-4
    refuse_differencing: bool = False
    peers: dict[SiteName, Fingerprint] = Field(default_factory=dict)

    def check(self, settings: StudySettings, needs: Collection[Kind], study: str) -> None:
        """Raise a Refusal unless this site takes part in a study that `needs` these kinds."""
        if forbidden := sorted(set(needs) - set(self.allow)):
            raise Refusal(
                f"its policy does not let {', '.join(forbidden)} leave, which {study} needs. "
                "Choose another method, or ask the site to run `augfedcbt site init --allow`."
            )
        # An exact result would spend a budget without bound.
        if (self.require == "private" or self.epsilon_budget) and not settings.private:
            raise Refusal(
                "its policy requires differential privacy. Set method=fedmedian, secure=true "
                "and an epsilon."
            )
        if self.require == "secure" and not settings.secure:
            raise Refusal("its policy requires masked sums. Set secure=true.")


class SiteConfig(Validated):
    """The content of `local/augfedcbt.yaml`. Relative paths start from that folder."""

    cohorts: dict[Name, Path] = Field(default_factory=dict)
    policy: Policy = Policy()
    threads: Count | None = None
    device: Device | None = None
    runs_dir: Path = Path("../augfedcbt_runs")

    @classmethod
    def read(cls, path: Path) -> "SiteConfig":
        """The settings in a file, or the defaults if there is none."""
        return cls.parse(read_yaml(path), str(path)) if path.exists() else cls()

    def load(self, name: str, site: str, local: Path) -> Cohort:
        """A cohort by name. A folder holds one file for each site, as `--split-by` writes them."""
        if name not in self.cohorts:
            raise Refusal(
                f"it has no cohort named '{name}'. At the site, run "
                f"`augfedcbt site init KIT --cohort {name}=FILE`."
            )
        path = local / self.cohorts[name]
        try:
            return load_cohort(path / f"{site}.npz" if path.is_dir() else path)
        except InputError as error:
            raise Refusal(
                f"its cohort '{name}' is missing or damaged. At the site, run `augfedcbt check` "
                f"on the file that local/{SITE_FILE} names.",
                str(error),
            ) from error


def site_file(local: Path, site: str) -> Path:
    """The simulator gives all sites one `local` folder, so a site may have a file of its own."""
    own = local / f"augfedcbt.{site}.yaml"
    return own if own.exists() else local / SITE_FILE
