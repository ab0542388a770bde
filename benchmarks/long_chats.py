"""The time to build the prompt of a long chat on a large pack. `python -m benchmarks.long_chats`

The model is a tiny random one, since no weights run. A chat is first new to the process, as after a restart, and then
goes on by one turn, for which its earlier searches are remembered.
"""

import random
import time
from contextlib import closing
from statistics import median

from benchmarks.common import print_table, processor, scratch_home
from byheart.packs import Document, PackFile, PackStore
from byheart.protocol import Message, Request
from byheart.runtime.runner import Runner
from byheart.settings import load_settings
from byheart.store import Store
from tests import tiny

PASSAGES = 2000
RUNS = 5
SPARE_TOKENS = 2000  # what a full window has beside the chat's own words
WIDE_WINDOW = 262_144
THINGS = ("lamp", "pump", "valve", "drill", "kettle", "printer", "boiler", "fan")


def make_chat(turns: int, chance: random.Random) -> list[Message]:
    messages: list[Message] = []
    for turn in range(turns):
        number = chance.randrange(PASSAGES)
        question = (
            f"How do I reset the {THINGS[number % 8]} of model X{number}?" if turn % 4 < 3 else "And why is that?"
        )
        messages += [{"role": "user", "content": question}, {"role": "assistant", "content": f"Hold button {number}."}]
    return messages[:-1]


def manual() -> str:
    return "".join(
        f"# Model X{n}\n\nTo reset the {THINGS[n % 8]} of model X{n}, hold button {n} for {n % 50} seconds. "
        "Wait until the light is steady, and check the fuse before you switch it on again.\n\n"
        for n in range(PASSAGES)
    )


def build(runner: Runner, messages: list[Message], packs: list[PackFile]) -> tuple[float, int]:
    started = time.perf_counter()
    prompt = runner.prompter.build(Request(messages, packs=packs))
    return time.perf_counter() - started, len(prompt.tokens)


def timings(runner: Runner, pack: PackFile, turns: int, chance: random.Random) -> list[str]:
    chats = [make_chat(turns, chance) for _ in range(RUNS)]
    runs = [(build(runner, chat[:-2], [pack])[0], build(runner, chat, [pack])[0]) for chat in chats]
    return [f"{median(seconds):.3f} s" for seconds in zip(*runs, strict=True)]


def main() -> None:
    chance, rows = random.Random(0), []
    with scratch_home() as home, closing(Store(home, 0)) as store:
        model = str(tiny.gguf(home / "tiny.gguf", window=WIDE_WINDOW))
        pack = PackStore(home).save("manual", [Document.from_text("manual.md", manual())])
        for turns in (20, 64, 300, 1000):
            with closing(Runner(load_settings(home, model=model), store)) as runner:
                words = build(runner, make_chat(turns, chance), [])[1]
            row: list[object] = [turns]
            for window in (WIDE_WINDOW, words + SPARE_TOKENS):
                with closing(Runner(load_settings(home, model=model, context=window), store)) as runner:
                    row += timings(runner, pack, turns, chance)
            rows.append(row)
    print(
        f"{pack.passage_count} passages, searched by {'meaning' if pack.has_vectors else 'words'}, on {processor()}\n"
    )
    print_table(["turn", "new", "going on", "new, full window", "going on, full window"], rows)


if __name__ == "__main__":
    main()
