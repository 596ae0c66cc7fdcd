"""All that the server knows of a run, saved after every step."""

import uuid
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from augfedcbt.errors import InputError
from augfedcbt.federation.agreement import Agreement
from augfedcbt.federation.messages import Arrays, Message
from augfedcbt.federation.result import Incident, SiteRecord
from augfedcbt.federation.settings import Name, Settings, SiteName
from augfedcbt.federation.store import read_state, write_state
from augfedcbt.version import __version__

CHECKPOINT_FILE = "checkpoint.npz"
# Settings that a resumed run may change, since no template depends on them.
PATIENCE = ("min_sites", "start_timeout", "round_timeout", "generator_timeout")


def check_changes(changes: dict[str, Any]) -> dict[str, Any]:
    if fixed := sorted(set(changes) - set(PATIENCE)):
        raise InputError(
            f"{', '.join(fixed)} cannot change in a resumed run; only {', '.join(PATIENCE)} can."
        )
    return changes


class Checkpoint(BaseModel):
    model_config = ConfigDict(arbitrary_types_allowed=True)

    settings: Settings
    run: Name = Field(default_factory=lambda: uuid.uuid4().hex)
    agreement: Agreement | None = None
    sites: dict[SiteName, SiteRecord] = {}
    guide: np.ndarray | None = None
    augmented: list[str] = []
    rounds_done: int = 0
    model: Arrays = {}
    memory: Message = {}
    incidents: list[Incident] = []
    warnings: list[str] = []

    def request(self, n_sites: int) -> Message:
        """What every task tells the sites."""
        return {
            "run": self.run,
            "version": __version__,
            "settings": self.settings.model_dump(mode="json"),
            "n_sites": n_sites,
            "agreement": self.agreement and self.agreement.model_dump(mode="json"),
            "augmented": list(self.augmented),
            "accepted": {name: s.rounds[-1] - 1 for name, s in self.sites.items() if s.rounds},
        }

    def with_settings(self, changes: dict[str, Any]) -> "Checkpoint":
        settings = Settings.parse(self.settings.model_dump() | check_changes(changes))
        return self.model_copy(update={"settings": settings})

    def save(self, path: Path) -> None:
        write_state(path, self.model_dump())

    @classmethod
    def load(cls, path: Path) -> "Checkpoint":
        try:
            return cls.model_validate(read_state(path))
        except ValidationError:
            raise InputError(f"{path} is damaged or from a later release of augfedcbt.") from None
