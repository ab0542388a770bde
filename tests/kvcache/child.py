"""A second process for test_faults.py: python -m tests.kvcache.child ACTION HOME MODEL NUMBER"""

import json
import os
import resource
import signal
import sys
from pathlib import Path

import byheart.packs.store
from tests.rig import Rig, manual, no_embeddings, prose, topic

TEXT = prose(0, 1500)


def ask(rig, _):
    result = rig.ask("Why?", packs=["pack"], whole=True)
    print(json.dumps([result.computed, result.logits.tolist()]))


def interrupted(rig, number):
    """The signal comes as the third slice of the pack is about to be read."""

    def interrupt(_):
        if rig.computed > 512:
            rig.before_run = lambda _: None
            os.kill(os.getpid(), number)

    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job ignores it
    rig.before_run = interrupt
    rig.read("pack", TEXT, whole=True)


def busy(rig, number):
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
    rig.read("large", manual(range(280)))
    rig.warm("large")
    texts = []
    for turn in range(8):
        rig.read("pack", TEXT, whole=True)
        texts.append(
            [rig.ask("Why?", packs=["pack"], whole=True).answer.text, rig.ask(topic(7), packs=["large"]).answer.text]
        )
        rig.store.prune(300_000 * (turn + number), one_offs=True)
    print(json.dumps(texts))


if __name__ == "__main__":
    byheart.packs.store.embed = no_embeddings
    action, home, model, number = sys.argv[1:]
    globals()[action](Rig(Path(home), Path(model)), int(number))
