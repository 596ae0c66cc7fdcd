"""What a site has released over all its jobs: the privacy spent, and which groups of people."""

import hashlib
import json
import sqlite3
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

import numpy as np

from augfedcbt.data.cohort import Cohort
from augfedcbt.federation.messages import Refusal
from augfedcbt.federation.site.policy import Policy
from augfedcbt.federation.site.run import SiteData

LEDGER_FILE = "ledger.sqlite"
FORMAT_VERSION = 1
_SCHEMA = (
    "charges (token TEXT PRIMARY KEY, time TEXT, run TEXT, epsilon REAL, delta REAL)",
    "scans (digest TEXT PRIMARY KEY, person TEXT)",
    "sums (weights TEXT PRIMARY KEY, run TEXT, whole_group INTEGER)",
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
            budget = policy.epsilon_budget
            if not charged and budget and (epsilon > budget or delta > policy.delta_budget):
                raise Refusal(
                    "its privacy budget does not cover this study. Lower epsilon or delta; "
                    "`augfedcbt site ledger` at the site shows what is left."
                )
            if commit:
                row = (token, datetime.now(UTC).isoformat(timespec="seconds"), run, *cost)
                database.execute("INSERT OR IGNORE INTO charges VALUES (?, ?, ?, ?, ?)", row)

    def admit(self, run: str, source: Cohort, data: SiteData, policy: Policy) -> None:
        """Record the groups that exact sums are about to leave for, unless the policy refuses.

        Args:
            source: The cohort as it was loaded, by whose scans people are recognised.
        """
        with self._transaction() as database:
            person = {row: _person(database, source, row) for rows in data.split for row in rows}
            sums = [({person[row]: 1.0 for row in rows}, True) for rows in data.split if len(rows)]
            for column in () if data.weights is None else data.weights.T.tolist():
                trained = (person[row] for row in data.split.train)
                sums.append((dict(zip(trained, column, strict=True)), False))
            rows = [(json.dumps(weights, sort_keys=True), run, whole) for weights, whole in sums]
            added = database.executemany("INSERT OR IGNORE INTO sums VALUES (?, ?, ?)", rows)
            if added.rowcount and policy.refuse_differencing:
                released = database.execute("SELECT weights, whole_group FROM sums").fetchall()
                if _singles_out(released, set(person.values()), policy.min_subjects):
                    raise Refusal(
                        "its groups of people, compared with those of earlier studies, would "
                        "single someone out. Use the cohort, fractions and covariates of an "
                        "earlier study, or differential privacy."
                    )

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with closing(sqlite3.connect(self.path, 60, isolation_level=None)) as database, database:
            database.execute("BEGIN IMMEDIATE")
            if database.execute("PRAGMA user_version").fetchone()[0] > FORMAT_VERSION:
                raise Refusal("its ledger is from a later release. Upgrade augfedcbt there.")
            database.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
            for table in _SCHEMA:
                database.execute(f"CREATE TABLE IF NOT EXISTS {table}")
            yield database


def _spent(database: sqlite3.Connection, but: str) -> tuple[float, float]:
    query = "SELECT TOTAL(epsilon), TOTAL(delta) FROM charges WHERE token != ?"
    return database.execute(query, [but]).fetchone()


def _person(database: sqlite3.Connection, cohort: Cohort, row: int) -> str:
    """A scan that was seen before keeps its person, whatever a later import calls it."""
    digest = hashlib.sha256(cohort.networks[row].data).hexdigest()
    named = (cohort.people or cohort.subjects)[row]
    database.execute("INSERT OR IGNORE INTO scans VALUES (?, ?)", [digest, named])
    return database.execute("SELECT person FROM scans WHERE digest = ?", [digest]).fetchone()[0]


def _singles_out(released: list[tuple[str, int]], current: set[str], least: int) -> bool:
    """Whether the groups overlap in, or differ by, a few people, or sums can be solved for one."""
    sums = [json.loads(weights) for weights, _ in released]
    people = sorted(current.union(*sums))
    weights = np.array([[own.get(person, 0.0) for own in sums] for person in people])
    memberships = weights[:, [bool(whole) for _, whole in released]]
    if min(Counter(map(bytes, memberships)).values()) < least:
        return True
    leverage = np.einsum("ij,ji->i", weights, np.linalg.pinv(weights, rcond=1e-8))
    return least > 2 and bool(leverage.max() > 0.5 + _ROUNDING)
