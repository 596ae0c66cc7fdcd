"""What a site has released over all its jobs: the privacy spent, and which samples of people."""

import json
import sqlite3
from collections.abc import Collection, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import takewhile
from pathlib import Path
from typing import Any

import numpy as np

from augfedcbt import migrations
from augfedcbt.disclosure.declarations import Refusal
from augfedcbt.disclosure.differencing import Released, exposed
from augfedcbt.disclosure.policy import Policy
from augfedcbt.io.atomic import touch_private, writing

LEDGER_FILE = "ledger.sqlite"
FORMAT_VERSION = 2
_SCHEMA = (
    "charges (token TEXT PRIMARY KEY, time TEXT, run TEXT, epsilon REAL, delta REAL)",
    "samples (label TEXT PRIMARY KEY, alone INTEGER, content TEXT)",
    "notes (kind TEXT, mark TEXT, content TEXT, PRIMARY KEY (kind, mark))",
)
_ROUNDING = 1e-9


@dataclass(frozen=True)
class Ledger:
    """One SQLite file. Each change is a transaction, so two jobs at once take turns."""

    path: Path

    def spent(self) -> tuple[float, float]:
        """The epsilon and delta charged so far. They add up over studies."""
        if not self.path.exists():
            return 0.0, 0.0
        with self._transaction() as database:
            return _spent(database, "")

    def charge(
        self, token: str, run: str, cost: tuple[float, float], policy: Policy, commit: bool = True
    ) -> None:
        """Charge (epsilon, delta) once for each `token`, or refuse. Without `commit`, just ask."""
        with self._transaction() as database:
            epsilon, delta = np.add(_spent(database, token), cost) * (1 - _ROUNDING)
            charged = database.execute("SELECT 1 FROM charges WHERE token = ?", [token]).fetchone()
            for name, total, budget in (
                ("epsilon", epsilon, policy.epsilon_budget),
                ("delta", delta, policy.delta_budget),
            ):
                if not charged and budget and total > budget:
                    raise Refusal(
                        f"its {name} budget does not cover this study. Lower {name}; "
                        "`augfedcbt site ledger` at the site shows what is left."
                    )
            if commit:
                row = (token, datetime.now(UTC).isoformat(timespec="seconds"), run, *cost)
                database.execute("INSERT OR IGNORE INTO charges VALUES (?, ?, ?, ?, ?)", row)

    def samples(self, but_run: str) -> list[Released]:
        """The samples whose sums have left the site in all runs but one."""
        with self._transaction() as database:
            return _samples(database, but_run)

    def record(self, new: Released, judged_against: Collection[str], policy: Policy) -> None:
        """Note a sample whose sums are about to leave.

        Args:
            judged_against: The labels of the samples that were known when it was admitted.
        """
        with self._transaction() as database:
            query = "SELECT 1 FROM samples WHERE label = ? AND alone >= ?"
            if database.execute(query, [new.label, new.alone]).fetchone():
                return
            before = _samples(database, new.run) if policy.refuse_differencing else []
            if any(sample.label not in judged_against for sample in before) and any(
                exposed(before, new, policy.min_subjects).values()
            ):
                raise Refusal(
                    "another study has used nearly the same people since this one began. Start "
                    "this one again, and it will leave out a few more."
                )
            _insert(database, new)

    def note(self, kind: str, mark: str, content: Any) -> None:
        """Remember something under a `mark`, which keeps its place if it was noted before."""
        with self._transaction() as database:
            update = "ON CONFLICT (kind, mark) DO UPDATE SET content = excluded.content"
            row = (kind, mark, json.dumps(content))
            database.execute(f"INSERT INTO notes VALUES (?, ?, ?) {update}", row)

    def notes_before(self, kind: str, mark: str) -> dict[str, Any]:
        """By mark, the notes of a `kind` that are older than that of this `mark`, if it has one."""
        with self._transaction() as database:
            query = "SELECT mark, content FROM notes WHERE kind = ? ORDER BY rowid"
            rows = takewhile(lambda row: row[0] != mark, database.execute(query, [kind]).fetchall())
            return {earlier: json.loads(content) for earlier, content in rows}

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        touch_private(self.path)
        with (
            writing(self.path),
            closing(sqlite3.connect(self.path, 60, isolation_level=None)) as database,
            database,
        ):
            database.execute("BEGIN IMMEDIATE")
            if (version := database.execute("PRAGMA user_version").fetchone()[0]) > FORMAT_VERSION:
                raise Refusal("its ledger is from a later release. Upgrade augfedcbt there.")
            database.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
            for table in _SCHEMA:
                database.execute(f"CREATE TABLE IF NOT EXISTS {table}")
            for sample in migrations.ledger_samples(database, version):
                _insert(database, Released(**sample))
            yield database


def _spent(database: sqlite3.Connection, but: str) -> tuple[float, float]:
    query = "SELECT TOTAL(epsilon), TOTAL(delta) FROM charges WHERE token != ?"
    return database.execute(query, [but]).fetchone()


def _samples(database: sqlite3.Connection, but_run: str) -> list[Released]:
    rows = database.execute("SELECT content FROM samples ORDER BY rowid")
    samples = (Released(**json.loads(content)) for (content,) in rows)
    return [sample for sample in samples if sample.run != but_run]


def _insert(database: sqlite3.Connection, sample: Released) -> None:
    row = (sample.label, sample.alone, json.dumps(vars(sample)))
    # A sample keeps its place, as each was screened against those before it.
    update = "ON CONFLICT (label) DO UPDATE SET alone = excluded.alone, content = excluded.content"
    database.execute(f"INSERT INTO samples VALUES (?, ?, ?) {update}", row)
