"""How a model's slots and its prefill turns are shared among namespaces, which on a server are its keys."""

from collections import Counter
from collections.abc import Sequence

from byheart.work import Job

TIME_SLICE_ROUNDS = 512  # after so many, a job gives its slot to a namespace that has none


class Fairness:
    """Picks the jobs that get a slot or a turn to prefill. With one namespace, slots go to the first that came."""

    def __init__(self) -> None:
        self.round = 0
        self._admitted: Counter[str] = Counter()  # the latest round in which each got a slot
        self._prefilled: Counter[str] = Counter()  # and a turn to read
        self._turns: Counter[str] = Counter()

    def next_to_admit(self, waiting: Sequence[Job], active: Sequence[Job]) -> Job:
        """The first job of the namespace that has the fewest slots, or else has waited longest for one."""
        slots = Counter(job.namespace for job in active)
        return min(waiting, key=lambda job: (slots[job.namespace], self._admitted[job.namespace]))

    def to_pause(self, newcomer: Job, active: Sequence[Job]) -> Job | None:
        """The job that owes `newcomer` its slot, if any does."""
        slots = Counter(job.namespace for job in active)
        [(largest, most)] = slots.most_common(1)
        if most > slots[newcomer.namespace] + 1:
            return next(job for job in reversed(active) if job.namespace == largest)
        oldest = active[0]
        overdue = self.round - oldest.admitted_at >= TIME_SLICE_ROUNDS
        return oldest if overdue and not slots[newcomer.namespace] else None

    def admit(self, job: Job) -> None:
        job.admitted_at = self._admitted[job.namespace] = self.round

    def next_to_prefill(self, prefills: Sequence[tuple[int, Job]]) -> Job:
        """Pick a job, from each namespace in turn. `prefills` are the jobs, oldest first, with their tokens left."""
        namespace = min((job.namespace for _, job in prefills), key=self._prefilled.__getitem__)
        own = [entry for entry in prefills if entry[1].namespace == namespace]
        self._prefilled[namespace] = self.round
        self._turns[namespace] += 1
        # Within one, the oldest and the shortest do: a question need not wait for a book, and a book still ends.
        _, job = own[0] if self._turns[namespace] % 2 else min(own, key=lambda entry: entry[0])
        return job
