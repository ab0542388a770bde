"""A runner whose engine is watched, so that tests judge by the tokens that it really computed."""

import dataclasses
import json
import random

import numpy as np

from byheart.app.packs.change import PackChange
from byheart.app.packs.manager import make_pack, open_packs, warm_packs
from byheart.engines.base import Step
from byheart.engines.llamacpp.snapshot import LlamaSnapshotEngine
from byheart.engines.llamacpp.weights import Weights
from byheart.errors import ModelError
from byheart.packs import Document, PackFile, PackStore, Update
from byheart.protocol import Request
from byheart.runtime.runner import Runner
from byheart.settings import load_settings
from byheart.store import Store

PAGE = 64


def no_embeddings(*_, **__):
    raise ModelError("These tests search by words alone.")


def prose(seed, characters):
    """About a token a character, on the tiny models."""
    rng = random.Random(seed)
    return "".join(rng.choice("bcdfgklmopsuvwz   ") for _ in range(characters - 2)).join("Q.")


def topic(number):
    return f"topic{number:03}x"


def manual(numbers):
    """Markdown with a passage for each number, which `topic(number)` finds."""
    return "".join(f"# Part {topic(n)}\n\nAbout {topic(n)}: {prose(n, 150)}\n\n" for n in numbers)


def user(text):
    return {"role": "user", "content": text}


@dataclasses.dataclass
class Result:
    answer: object
    logits: np.ndarray  # those from which each token was chosen
    computed: int  # the tokens that the engine read

    def __getattr__(self, name):
        return getattr(self.answer.usage, name)

    @property
    def notes(self):
        return " ".join(self.answer.trace["notes"])


def distance(got, expected):
    return float(np.std(got - expected) / np.std(expected))


def assert_alike(got, expected, tolerance=2e-3):
    """Batches of other sizes round differently, while a wrong page moves logits by a good part of their spread."""
    assert distance(got.logits[0], expected.logits[0]) <= tolerance
    assert got.answer.text == expected.answer.text


class Rig:
    def __init__(self, home, model, queue_limit=None, **settings):
        self.home, self.model = home, model
        # Drafts are off, so that there is one row of logits for each token of an answer.
        self.settings = load_settings(home, model=str(model), **{"drafts": False} | settings)
        self.store = Store(home, self.settings.quota)
        self.pack_store = PackStore(home)
        self.runner = Runner(self.settings, self.store, queue_limit=queue_limit)
        self.computed, self.logits = 0, []
        self.before_run = lambda steps: None
        self.waits_for_writes = True
        run = self.runner.engine.run

        def watched(steps):
            if self.waits_for_writes:  # so that a fault which a test causes at a step meets the same store every time
                self.runner.writer.submit(lambda: None).result()
            self.before_run(steps)
            results = run(steps)
            self.computed += sum(len(step.tokens) for step in steps if not step.decoding)
            self.logits += [logits for logits in results if logits is not None]
            return results

        self.runner.engine.run = watched

    def close(self):
        self.runner.close()
        self.store.close()

    def request(self, prompt, *, packs=(), file=None, max_tokens=4, **fields):
        named, candidates = open_packs([self.pack_store], packs)
        named += [PackFile.temporary([Document.from_text("file.txt", file)])] if file else []
        messages = [user(prompt)] if isinstance(prompt, str) else list(prompt)
        return Request(messages, packs=named, candidates=candidates, max_tokens=max_tokens, **fields)

    def ask(self, prompt, **options):
        self.computed, self.logits = 0, []
        *_, answer = self.runner.submit(self.request(prompt, **options))
        result = Result(answer, np.array(self.logits), self.computed)
        # The prefix that a chunk is read behind is no part of every prompt, so it is not counted.
        uncounted = result.computed - (result.prompt_tokens - result.cached_tokens)
        assert uncounted in (0, len(self.runner.prompter.prefix)), "cached_tokens is not true"
        return result

    def cancel_midway(self, prompt, **options):
        jobs = []
        self.before_run = lambda _: self.computed > 256 and jobs[0].cancel()
        with self.runner.scheduler._lock:  # so that it cannot run before it is in the list
            jobs.append(self.runner.submit(self.request(prompt, **options)))
        *_, answer = jobs[0]
        assert answer.finish_reason == "cancelled"

    def turn(self, messages, question, **options):
        """Ask within a chat. The reply that joins it is prose, since a tiny model's own is not valid text."""
        messages.append(user(question))
        result = self.ask(messages, **options)
        messages.append({"role": "assistant", "content": prose(len(messages), 20)})
        return result

    def read(self, name, text, adapter=None, report=None, pack_store=None, whole=False):
        self.computed, update = 0, Update(named=[Document.from_text("manual.md", text)])
        change = PackChange.of(self.store, pack_store or self.pack_store, name, update, report=report)
        return make_pack(self.runner, change, adapter, whole=whole)

    def warm(self, name, **options):
        self.computed = 0
        return next(warm_packs(self.runner, [self.pack_store.open(name)], **options))

    def stock_logits(self, prompt, **options):
        """What llama.cpp gives for the prompt's tokens, with no hook and no store."""
        tokens = self.runner.prompter.build(self.request(prompt, **options)).tokens
        engine = LlamaSnapshotEngine(Weights(self.model, "", 0), self.settings, "")
        try:
            for start in range(0, len(tokens), engine.batch):
                [logits] = engine.run([Step(None, tokens[start : start + engine.batch], True)])
            return logits
        finally:
            engine.close()

    def files(self):
        return sorted(self.store.folder.glob("*"))

    def on_disk(self, text):
        """Whether some segment has the tokens of a word or phrase. One that a segment's end splits is missed."""
        # A space before it may be part of its first token.
        wanted = [json.dumps(self.runner.engine.tokenizer.encode(form))[1:-1] for form in (text, f" {text}")]
        stored = (
            [token for block_hash in self.store.open(path.stem).hashes for token in block_hash.tokens]
            for path in self.files()
        )
        return any(form in json.dumps(tokens) for tokens in stored for form in wanted)
