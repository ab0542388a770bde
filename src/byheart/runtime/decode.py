"""From the prompt's logits to the end of the answer, a step for each token or for each run of guessed ones."""

from collections.abc import Callable

from byheart.chat.output import OutputProcessor
from byheart.engines.base import Logits
from byheart.kvcache.base import KVCache
from byheart.runtime.speculative import NgramDrafter
from byheart.work import Emit, Work


class Decoding:
    def __init__(self, cache: KVCache, output: OutputProcessor, emit: Emit) -> None:
        self._cache, self._output, self._emit = cache, output, emit
        self.tokens: list[int] = []  # those that the engine has run, and kept
        self.drafted = self.accepted = 0

    def take(self, logits: Logits) -> None:
        for event in self._output.take(logits):
            self._emit(event)

    def go_on(self, drafter: NgramDrafter, may_draft: Callable[[], bool]) -> Work[None]:
        """Continue from the first token, which has been taken."""
        cache, output = self._cache, self._output
        drafter.add(output.tokens[-1])
        while not output.finish_reason:
            drafts = drafter.draft(output.tokens_left - 1) if cache.drafts and may_draft() else []
            logits = yield cache.decode(output.tokens[-1], *drafts)
            kept = 0
            for row in logits.reshape(1 + len(drafts), -1):
                self.tokens.append(output.tokens[-1])
                self.take(row)
                drafter.add(output.tokens[-1])
                if output.finish_reason or drafts[kept : kept + 1] != output.tokens[-1:]:
                    break
                kept += 1
            if kept < len(drafts):
                cache.retract(len(drafts) - kept)
            self.drafted += len(drafts)
            self.accepted += kept
