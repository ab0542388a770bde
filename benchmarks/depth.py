"""What a token costs byheart at several depths of a stored text, with the shortlist and without.

benchmarks.main runs this, in the home that has the text: python -m benchmarks.depth MODEL PAGES PROMPT.json
"""

import json
import sys
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from benchmarks.common import THREADS
from benchmarks.peer import BATCH, Cost, depths, timed
from byheart.engines.base import PagedEngine, Step
from byheart.kvcache.blocks import BlockManager, MemoryTier
from byheart.kvcache.hashing import hash_blocks, hash_chunk
from byheart.kvcache.session import CacheSession
from byheart.pages import KVBlock, PageFormat
from byheart.pages.formats import SHORTLIST_SHARE
from byheart.runtime.runner import Runner
from byheart.settings import load_settings
from byheart.store import Store, Tags

DECODED = 32
Blocks = list[tuple[KVBlock, int]]  # each with its count of tokens


def stored_blocks(runner: Runner, engine: PagedEngine, pack: list[int]) -> Blocks:
    prefix, size, salt = runner.prompter.prefix, runner.pages.size, runner.salt(None, "")
    hashes = hash_blocks(salt.seed(), prefix, size) + hash_chunk(salt.seed(), prefix, pack[len(prefix) :], size)
    session = CacheSession(runner.store, runner.name, salt, None, writes=False)
    blocks = BlockManager(engine.layout, size, session, MemoryTier()).match_prefix(hashes, 0, Tags())
    return [(block, len(block_hash.tokens)) for block, block_hash in zip(blocks, hashes, strict=True)]


def cost(engine: PagedEngine, pages: PageFormat, before: Blocks, pack: list[int]) -> Cost:
    """Decode and prefill the tokens that follow some blocks of the pack."""
    decoding, prefill = engine.new_context(pages), engine.new_context(pages)
    for block, count in before:
        decoding.attach(block, count, 0)
        prefill.attach(block, count, 0)
    depth = prefill.length
    tokens = pack[depth : depth + BATCH]
    steps = [Step(decoding, [token], True, decoding=True) for token in tokens[: DECODED + 1]]
    engine.run(steps[:1])  # which indexes the pages' keys, as a question would have
    decoding_seconds = timed(lambda: [engine.run([step]) for step in steps[1:]])
    prefill_seconds = timed(lambda: engine.run([Step(prefill, tokens, False)]))
    return Cost(depth, prefill_seconds / len(tokens), decoding_seconds / DECODED)


def main(model: str, page_format: str, prompt: str) -> None:
    pack, _ = json.loads(Path(prompt).read_bytes())
    settings = load_settings(model=model, pages=page_format, threads=THREADS, batch=BATCH)
    with closing(Runner(settings, Store(settings.home, settings.quota))) as runner:
        engine, pages = runner.engine, runner.pages
        assert isinstance(engine, PagedEngine)
        blocks = stored_blocks(runner, engine, pack)
        shares = {"byheart": 0, "byheart with the shortlist": SHORTLIST_SHARE}
        costs: dict[str, list[Cost]] = {name: [] for name in shares}
        for depth in depths(len(pack)):
            for name, share in shares.items():
                costs[name].append(cost(engine, replace(pages, shortlist=share), blocks[: depth // pages.size], pack))
    print(json.dumps({"costs": costs}))


if __name__ == "__main__":
    main(*sys.argv[1:])
