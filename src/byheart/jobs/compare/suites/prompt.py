"""The prompt suite: the user's own prompt on several models, side by side."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from byheart.errors import ByheartError, InputError, WindowError
from byheart.jobs.compare.intervals import Interval
from byheart.jobs.compare.results import GradedAnswer, Row
from byheart.jobs.compare.subject import Subject, Suite
from byheart.protocol import Request
from byheart.runtime.runner import Runner


@dataclass
class PromptSuite(Suite):
    request: Request
    name = "prompt"
    referenced = False

    def plan(self, subject: Subject, asked: Sequence[int]) -> list[int]:
        try:
            if isinstance(subject.runner, Runner):
                subject.runner.prompter.build(self.request)
            elif (tokens := sum(subject.count(each["content"]) for each in self.request.messages)) >= subject.window:
                raise WindowError(tokens, subject.window)
        except WindowError as error:
            raise InputError(
                f"A prompt of {error.tokens:,} tokens is past the window of {subject.name}, which holds "
                f"{subject.window:,} with the answer. Shorten it, or leave that model out."
            ) from None
        except ByheartError:  # it is listed when this model's turn comes
            pass
        return []

    def rows(self, subject: Subject) -> Iterator[Row]:
        for pages in subject.pages:
            subject.use(pages)
            subject.announce(pages, None)
            # In a namespace of its own, it gains nothing from what another setting read.
            answer = subject.follow(subject.runner.submit(replace(self.request, store=False, namespace=pages)))
            values = {
                "tokens_in": answer.usage.prompt_tokens,
                "tokens_out": answer.usage.completion_tokens,
                "first_token_ms": answer.timings.first_token_ms,
                "total_ms": answer.timings.total_ms,
                "decode_speed": answer.timings.tokens_per_second,
            }
            said = GradedAnswer(self.request.messages[-1]["content"], answer.text)
            yield Row(subject.name, pages, None, {name: Interval(x) for name, x in values.items()}, answers=[said])
