"""One round at the server: who is asked, which updates count, and whether there are enough."""

from collections.abc import Iterator, Mapping

from augfedcbt.errors import RunError
from augfedcbt.federation.combining import FedAvg
from augfedcbt.federation.messages import (
    Arrays,
    InvalidReply,
    Kind,
    Message,
    finite_numbers,
    part,
)
from augfedcbt.federation.names import random_stream

NO_ANSWER = "it did not answer in time"


def sample_size(n_sites: int, fraction: float) -> int:
    return max(1, round(fraction * n_sites))


def require_quorum(valid: int, quorum: int, phase: str, failures: Mapping[str, str]) -> None:
    if valid < quorum:
        raise RunError(
            f"Only {valid} site(s) gave a valid reply in {phase}, and {quorum} are needed "
            f"(min_sites). {named(failures)}"
        )


def named(failures: Mapping[str, str]) -> str:
    return " ".join(f"{site}: {failures[site].rstrip('.')}." for site in sorted(failures))


class Round:
    """Collects the updates of the round with this index, counted from 0."""

    def __init__(self, index: int, model: Arrays, combiner: FedAvg, quorum: int) -> None:
        self.index, self.model, self.combiner = index, model, combiner
        sites, settings = sorted(combiner.counts), combiner.settings
        order = random_stream(settings.seed, "sample", index).permutation(len(sites))
        size = sample_size(len(sites), settings.site_fraction)
        self.sampled = sorted(sites[position] for position in order[:size])
        self.quorum = min(quorum, size)
        self.updates: dict[str, Arrays] = {}
        self.metrics: dict[str, dict[str, float]] = {}
        self.failures: dict[str, str] = {}

    def calls(self) -> Iterator[list[str]]:
        """The sampled sites and then, if too few of them gave an update, all the others."""
        others = sorted(set(self.combiner.counts) - set(self.sampled))
        for sites in (self.sampled, others):
            if sites and len(self.updates) < self.quorum:
                self.failures |= dict.fromkeys(sites, NO_ANSWER)
                yield sites

    def accept(self, site: str, reply: Message) -> bool:
        if site in self.updates or site not in self.combiner.counts:
            return False
        try:
            statistics, agreed = part(reply, Kind.STATISTICS), self.combiner.counts[site]
            if statistics != {"subjects": agreed}:
                raise InvalidReply(f"its sample count is not the {agreed} that it declared")
            kind = self.combiner.kind
            update = self.combiner.check(self.model, part(reply, kind)) if kind else {}
            self.metrics[site] = finite_numbers(reply.get(Kind.METRICS))
        except InvalidReply as error:
            self.failures[site] = str(error)
            return False
        self.updates[site] = update
        self.failures.pop(site, None)
        return True

    def combine(self) -> Arrays:
        require_quorum(len(self.updates), self.quorum, f"round {self.index + 1}", self.failures)
        return self.combiner.combine(self.model, self.updates, self.index, self.failures)
