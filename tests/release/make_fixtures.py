"""Writes one file of each stored format: `python -m tests.release.make_fixtures`, once for each release.

They go into a folder named after the version, with the models that they belong to. A released folder is never
made again, since every later version must open what that one wrote.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np

from byheart import __version__, models
from byheart.jobs.learning.data.dataset import Anchor, Dataset
from byheart.jobs.learning.data.facts import Fact
from byheart.kvcache.selectors import selector_name
from byheart.memories import MemoryStore
from byheart.memories.memory import encode
from byheart.pages import LAYOUT_VERSION, KVBlock
from byheart.pages.selector import FEATURES, WIDTHS, Selector, encode_selectors
from byheart.store import segments
from tests import tiny
from tests.engines.ternary import checkpoints
from tests.memories import samples

SHAPE = (2, 1, 32)
MODEL = "tiny.gguf"
DOCUMENTS = {
    "lamp.md": "# The lamp\n\nHold the xylophone button for ten seconds to reset the lamp.\nIt costs 12 € in Zürich.\n",
    "triples.json": '[\n{"s": "The ferry", "p": "leavesAt",\n"o": "noon"}\n]\n',
}
SETTINGS = """trace_text = true

[roles.keeper]
system = "You keep the lamp."
examples = ["How do I reset the lamp?"]
packs = ["manual"]

[roles.sailor]
aliases = ["skipper"]
examples = ["When does the ferry leave?"]
memory = "ferry"
"""
REPORTS = (
    "packs list",
    "packs show manual",
    "chats show talk",
    "traces",
    "memories show ferry",
    "memories show diary",
    "roles list",
    "store usage",
    "compare show run.json",
)


def byheart(*arguments, stdin=""):
    command = [sys.executable, "-m", "byheart", *arguments, "--json"]
    return subprocess.run(command, input=stdin, stdout=subprocess.PIPE, encoding="utf-8", check=True).stdout


def moments(path):
    """A number for each block of a segment, which changes with any of its keys and values or with their order."""
    blocks = [KVBlock(SHAPE, blob).decode().ravel() for blob in segments.read(path).blobs]
    return [float(numbers @ np.cos(np.arange(len(numbers)))) for numbers in blocks]


def write_selector(home):
    random = np.random.default_rng(0)
    heads = random.standard_normal((*SHAPE[:2], 2), np.float32)
    selector = Selector(heads, random.standard_normal((2, len(WIDTHS), len(FEATURES)), np.float32), 4.0)
    origin = models.digest(Path(MODEL), home)
    (home / "selectors").mkdir()
    (home / "selectors" / selector_name(origin)).write_text(encode_selectors({"small": selector}, origin, MODEL))


def write_memories(home, scratch):
    """The LoRA has random weights, since the format is the same as after studying."""
    fact = Fact("notes.md", 1, "The ferry", "The ferry leaves at noon.", "", ["When?"], "At what time?", "noon")
    Dataset(facts=[fact], anchors=[Anchor("What is two and two?", "Four.")], whole=True).save(scratch)
    study = {"study.json": (scratch / "study.json").read_bytes()}
    byheart("memories", "import", samples.archive(scratch / "ferry.zip", Path(MODEL), extra=study))
    byheart("learn", "diary", "lamp.md", "-m", "ternary:ttt")
    memories = MemoryStore(home)
    for name, model, archive in (("ferry", MODEL, "ferry.zip"), ("diary", "ternary:ttt", "diary.safetensors")):
        memory = replace(memories.open(name), model=model)  # in place of its absolute path
        (memories.folder(memory).parent / "memory.json").write_text(encode(memory))
        byheart("memories", "export", name, archive)


def write_all(scratch):
    home = Path("home")
    home.mkdir()
    for name, text in {**DOCUMENTS, "home/byheart.toml": SETTINGS}.items():
        Path(name).write_text(text, "utf-8")
    tiny.gguf(MODEL, layers=SHAPE[0], heads=1, kv_heads=SHAPE[1], head_size=SHAPE[2], weights="q8_0")
    checkpoints.folder(Path("ttt"), "ttt", bases=1, hidden_dim=16, intermediate_dim=16)
    write_selector(home)
    write_memories(home, scratch)
    byheart("read", "manual", *DOCUMENTS, "-m", MODEL, "--pages", "small")
    byheart("packs", "export", "manual", "manual.zip")
    byheart("roles", "train")
    chat = ["--resume", "talk", "-m", MODEL, "--pages", "small", "--max-tokens", "3", "--system", "Be brief."]
    byheart("chat", *chat, "-p", "manual", stdin="What does it cost in Zürich?\nAnd the ferry?\n")
    sizes = ["-c", "192", "-c", "256", "-n", "64", "--pages", "small"]
    byheart("compare", "fidelity", "-m", MODEL, *sizes, "-o", "run")
    expected = {
        "reports": {command: json.loads(byheart(*command.split())) for command in REPORTS},
        "formats": [segments.VERSION, LAYOUT_VERSION],
        "sheets": {path.name: moments(path) for path in sorted((home / "segments").iterdir())},
    }
    Path("expected.json").write_text(json.dumps(expected, indent=1) + "\n")


def main():
    target = Path(__file__).with_name(__version__).absolute()
    for name in [name for name in os.environ if name.startswith("BYHEART_")]:
        del os.environ[name]
    os.environ.update(BYHEART_HOME="home", BYHEART_THREADS="1")
    with tempfile.TemporaryDirectory() as scratch:
        (folder := Path(scratch, "fixtures")).mkdir()
        os.chdir(folder)
        write_all(Path(scratch))
        os.chdir(target.parent)
        # The notes in digests/ and models/ are about this machine's files.
        shutil.copytree(folder, target, ignore=shutil.ignore_patterns("digests", "models", "*.lock", "*.html"))
    for file in filter(Path.is_file, target.rglob("*")):
        assert Path(scratch).name.encode() not in file.read_bytes(), f"{file} holds a path of this machine"


if __name__ == "__main__":
    main()
