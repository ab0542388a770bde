"""The workers on a cluster's nodes: starting them, keeping them busy, and making up for those that are lost."""

import math
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from byheart.errors import ModelError
from byheart.jobs.cluster.worker import Worker

IN_FLIGHT = 2  # passages that a worker has at once, so that it never waits for the driver
MAX_LOSSES = 3  # in a row, before a slot is left empty
POLL_SECONDS = 2  # between checks for new nodes and empty slots
PATIENCE_SECONDS = 30  # before saying that no worker has started


@dataclass(frozen=True)
class WorkerSlot:
    """A share of one node's CPUs."""

    node: str
    name: str
    threads: int


def worker_slots(nodes: Sequence[dict[str, Any]], threads: int) -> Iterator[WorkerSlot]:
    """Divide each live node's CPUs evenly among as few workers as have at most `threads` each."""
    for node in nodes:
        cpus = int(node["Resources"].get("CPU", 0)) if node["Alive"] else 0
        count = math.ceil(cpus / threads)
        for number in range(count):
            place = f"{node['NodeManagerHostname']} ({node['NodeManagerAddress']}, node {node['NodeID'][:8]})"
            yield WorkerSlot(node["NodeID"], f"{number + 1} on {place}", (cpus + number) // count)


class WorkerPool:
    """Runs passages on a connected Ray cluster. No worker is started until there is something to read."""

    def __init__(self, config: bytes, threads: int, tell: Callable[[str], None]) -> None:
        self._config, self._threads, self._tell = config, threads, tell
        self._actors: dict[WorkerSlot, Any] = {}
        self._ready: set[WorkerSlot] = set()
        self._calls: dict[Any, tuple[WorkerSlot, int | None]] = {}  # with its passage, or None while a worker starts
        self._losses: Counter[WorkerSlot] = Counter()
        self._last_loss = ""

    def close(self) -> None:
        for slot in list(self._actors):
            self._stop_worker(slot)

    def read(self, passages: Sequence[bytes]) -> Iterator[tuple[int, str, bytes]]:
        """Yield each passage's index, the name of the worker that read it and the reply, as they arrive."""
        import ray

        waiting, left = deque(range(len(passages))), len(passages)
        next_poll, warn_at = 0.0, time.monotonic() + PATIENCE_SECONDS
        while left:
            if (now := time.monotonic()) >= next_poll or not self._actors:
                self._start_workers()
                next_poll = now + POLL_SECONDS
            if now >= warn_at and not self._ready:
                self._tell("No worker has started yet. They are fetching the model, or waiting for CPUs in use.")
                warn_at = math.inf
            self._dispatch(passages, waiting)
            for call in ray.wait(list(self._calls), timeout=POLL_SECONDS)[0]:
                slot, place = self._calls[call]
                if (reply := self._collect(call, slot)) is None:
                    waiting.extendleft(self._stop_worker(slot))
                elif place is None:
                    self._ready.add(slot)
                else:
                    left, self._losses[slot] = left - 1, 0
                    yield place, slot.name, reply

    def _start_workers(self) -> None:
        import ray
        from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

        for slot in worker_slots(ray.nodes(), self._threads):  # type: ignore[no-untyped-call]
            if slot not in self._actors and self._losses[slot] < MAX_LOSSES:
                where = NodeAffinitySchedulingStrategy(slot.node, soft=False)
                actor: Any = ray.remote(Worker).options(num_cpus=slot.threads, scheduling_strategy=where).remote()
                self._actors[slot] = actor
                self._calls[actor.start.remote(self._config, slot.threads)] = slot, None
        if not self._actors:
            cause = f"No worker is left. {self._last_loss}" if self._last_loss else "The cluster has no CPUs."
            raise ModelError(f"{cause} Add a node with `ray start --address`, and run this again to go on.")

    def _dispatch(self, passages: Sequence[bytes], waiting: deque[int]) -> None:
        load = Counter(slot for slot, _ in self._calls.values())
        # Near the end a passage should not queue behind another while some worker may fall idle.
        for most in range(1, (IN_FLIGHT if len(waiting) > len(self._actors) else 1) + 1):
            for slot in self._ready:
                if waiting and load[slot] < most:
                    place = waiting.popleft()
                    self._calls[self._actors[slot].read.remote(passages[place])] = slot, place
                    load[slot] += 1

    def _collect(self, call: Any, slot: WorkerSlot) -> bytes | None:
        """Return a call's reply, or None if its worker is lost."""
        import ray
        from ray.exceptions import RayError

        try:
            reply = ray.get(call)
        except RayError as error:
            if getattr(error, "actor_init_failed", False):
                reply = "It cannot import byheart. Install the driver's version there, with the ray extra."
            else:
                self._losses[slot] += 1
                self._last_loss = f"The worker {slot.name} was lost ({type(error).__name__})."
                self._tell(f"{self._last_loss} Its passages will be read again.")
                return None
        if not isinstance(reply, bytes):
            raise ModelError(f"The worker {slot.name} cannot go on. {reply}")
        del self._calls[call]
        return reply

    def _stop_worker(self, slot: WorkerSlot) -> list[int]:
        """Kill a worker, and return the indices of the passages that it had."""
        import ray

        ray.kill(self._actors.pop(slot))
        self._ready.discard(slot)
        places = [self._calls.pop(call)[1] for call, (holder, _) in list(self._calls.items()) if holder == slot]
        return [place for place in places if place is not None]
