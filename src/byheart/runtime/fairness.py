"""How a model's seats and its reading are shared among namespaces, which on a server are its keys."""

from collections import Counter
from collections.abc import Sequence
from typing import Protocol, TypeVar

STINT_ROUNDS = 512  # after so many, a job gives its seat to a namespace that has none


class Claim(Protocol):
    """A job, as far as sharing goes."""

    namespace: str
    seated_at: int  # the round in which it last got a seat


Claimant = TypeVar("Claimant", bound=Claim)


class Fairness:
    """It is told of every round, and picks the jobs. With one namespace, seats go to the first that came."""

    def __init__(self) -> None:
        self.round = 0
        self._seated: Counter[str] = Counter()  # the latest round in which each got a seat
        self._read: Counter[str] = Counter()  # and a turn to read
        self._turns: Counter[str] = Counter()

    def next_to_sit(self, waiting: Sequence[Claimant], active: Sequence[Claimant]) -> Claimant:
        """The first job of the namespace that has the fewest seats, or else has waited longest for one."""
        seats = Counter(job.namespace for job in active)
        return min(waiting, key=lambda job: (seats[job.namespace], self._seated[job.namespace]))

    def to_pause(self, newcomer: Claimant, active: Sequence[Claimant]) -> Claimant | None:
        """The job that owes `newcomer` its seat, if any does."""
        seats = Counter(job.namespace for job in active)
        [(largest, most)] = seats.most_common(1)
        if most > seats[newcomer.namespace] + 1:
            return next(job for job in reversed(active) if job.namespace == largest)
        oldest = active[0]
        return oldest if not seats[newcomer.namespace] and self.round - oldest.seated_at >= STINT_ROUNDS else None

    def seat(self, job: Claim) -> None:
        job.seated_at = self._seated[job.namespace] = self.round

    def next_to_read(self, readers: Sequence[tuple[int, Claimant]]) -> Claimant:
        """Namespaces take turns. `readers` are the jobs, oldest first, each with the tokens that it has left."""
        namespace = min((job.namespace for _, job in readers), key=self._read.__getitem__)
        own = [reader for reader in readers if reader[1].namespace == namespace]
        self._read[namespace] = self.round
        self._turns[namespace] += 1
        # Within one, the oldest and the shortest do: a question need not wait for a book, and a book still ends.
        _, job = own[0] if self._turns[namespace] % 2 else min(own, key=lambda reader: reader[0])
        return job
