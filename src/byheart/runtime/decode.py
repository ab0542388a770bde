"""From the prompt's logits to the end of the answer, a step for each token or for each run of guessed ones."""

from collections.abc import Callable

from byheart.chat.output import Reply
from byheart.engines.base import Logits
from byheart.kvcache.base import Reader
from byheart.runtime.speculative import Drafter
from byheart.work import Emit, Work


class Decoding:
    def __init__(self, reader: Reader, reply: Reply, emit: Emit) -> None:
        self._reader, self._reply, self._emit = reader, reply, emit
        self.tokens: list[int] = []  # those that the engine has run, and kept
        self.drafted = self.accepted = 0

    def take(self, logits: Logits) -> None:
        for event in self._reply.take(logits):
            self._emit(event)

    def go_on(self, drafter: Drafter, may_draft: Callable[[], bool]) -> Work[None]:
        """Continue from the first token, which has been taken."""
        reader, reply = self._reader, self._reply
        drafter.add(reply.tokens[-1])
        while not reply.finish_reason:
            drafts = drafter.draft(reply.room - 1) if reader.drafts and may_draft() else []
            logits = yield reader.decode(reply.tokens[-1], *drafts)
            kept = 0
            for row in logits.reshape(1 + len(drafts), -1):
                self.tokens.append(reply.tokens[-1])
                self.take(row)
                drafter.add(reply.tokens[-1])
                if reply.finish_reason or drafts[kept : kept + 1] != reply.tokens[-1:]:
                    break
                kept += 1
            if kept < len(drafts):
                reader.retract(len(drafts) - kept)
            self.drafted += len(drafts)
            self.accepted += kept
