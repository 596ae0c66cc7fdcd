"""A site's own settings: its cohorts by name, and the policy that wins over any job."""

from pathlib import Path
from typing import Annotated

from augfedcbt.data.cohort import Cohort, load_cohort
from augfedcbt.errors import InputError
from augfedcbt.federation.messages import MIN_SUBJECTS, Kind, Message, Refusal
from augfedcbt.federation.settings import Checked, Count, Listed, Name, read_yaml

SITE_FILE = "augfedcbt.yaml"


class Policy(Checked):
    min_subjects: Count = MIN_SUBJECTS
    allow: Annotated[tuple[Kind, ...], Listed] = tuple(Kind)

    def require(self, kinds: frozenset[Kind], method: str) -> None:
        if forbidden := sorted(kinds - set(self.allow)):
            raise Refusal(
                f"its policy does not let {', '.join(forbidden)} leave, which {method} needs. "
                "Choose another method, or ask the site to run `augfedcbt site init --allow`."
            )

    def release(self, reply: Message) -> Message:
        return {str(kind): content for kind, content in reply.items() if kind in self.allow}


class SiteConfig(Checked):
    """The content of `local/augfedcbt.yaml`. Relative paths start from that folder."""

    cohorts: dict[Name, Path] = {}  # noqa: RUF012 (pydantic copies defaults)
    policy: Policy = Policy()
    threads: Count | None = None
    runs_dir: Path = Path("../augfedcbt_runs")

    @classmethod
    def read(cls, path: Path) -> "SiteConfig":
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
                f"on the file that local/{SITE_FILE} names."
            ) from error


def site_file(local: Path, site: str) -> Path:
    """The simulator gives all sites one `local` folder, so a site may have a file of its own."""
    own = local / f"augfedcbt.{site}.yaml"
    return own if own.exists() else local / SITE_FILE
