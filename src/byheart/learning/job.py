"""One `learn`, from its documents to the memory's next revision."""

import json
import math
import shutil
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from byheart.engines.base import Adapter
from byheart.errors import InputError
from byheart.memories import GGUF, STATES, TTT, Change, Memory
from byheart.memories.memory import LEARNED, checksum
from byheart.models import parse_name
from byheart.models.digests import short_hash
from byheart.packs import Document, Skipped
from byheart.runtime.host import Host, Paths, Texts, open_documents
from byheart.runtime.keeping import commit, convert, empty_memory, on_model, require_states
from byheart.runtime.packing import Report
from byheart.runtime.pool import local
from byheart.runtime.recall import require_own_weights
from byheart.runtime.request import require_within
from byheart.runtime.roles import AUTO
from byheart.runtime.runner import Runner


def learn(
    host: Host, name: str, paths: Paths, texts: Texts, *, seconds: float | None = None, report: Report | None = None
) -> tuple[Memory, list[Skipped], list[str]]:
    """Make a memory or add to it. Returns it, the files that were skipped, and the proof in words."""
    if seconds is not None:
        require_within("The time budget", seconds, 1, math.inf)
    documents, skipped = open_documents(paths, texts, report)
    if not documents:
        raise InputError("There is nothing to learn. Give paths or texts.")
    with host.memories.changing(name, host.progress) as change:
        memory = _so_far(host, name)
        text = short_hash(json.dumps([document.text for document in documents]))
        work = change.work(short_hash(memory.digest + text))
        with host.pool.lease(on_model(host, memory.model)) as leased:
            runner, former = local(leased, "Learning"), host.memories.folder(memory) if memory.checksums else None
            if memory.kind == TTT:
                from byheart.learning.one_pass import one_pass

                start = former and former / STATES
                # A pass that its budget ended goes on from there.
                done = memory.proof["reached"] if memory.proof and memory.proof["unfinished"] == text else 0
                passed = one_pass(runner, documents, work, change.draft() / STATES, start, done, seconds, report)
                proof, lines = asdict(passed) | {"unfinished": text if passed.left else None}, passed.lines()
            else:
                proof, lines = _study(runner, name, documents, work, change, former, seconds, report)
        files = list(dict.fromkeys([*memory.files, *(document.file for document in documents)]))
        memory = replace(memory, tokens=memory.tokens + proof["tokens"], files=files, proof=proof)
        memory = commit(host, change, memory, keep_former=True)
    return memory, skipped, lines


def prepare_remembering(host: Host, asked: str | None, role_name: str | None) -> str:
    """The name of the memory that a conversation is to be added to. It is made if there is none such."""
    role_name = role_name or host.settings.role
    role = host.roles.get(role_name) if role_name and role_name.casefold() != AUTO else None
    if not (name := asked or (role and role.memory)):
        raise InputError("--remember needs a memory to add to. Add --memory NAME.")
    why = "Other models must study a text, with `byheart learn`. --remember is for ternary ttt models"
    with host.memories.changing(name, host.progress) as change:
        memory = host.memories.find(name)
        model = (role and role.model) or host.model or (memory and memory.model) or host.settings.model
        require_states(model, why)
        if not memory:
            change.draft()
            commit(host, change, empty_memory(host, name, model))
    return name


def _so_far(host: Host, name: str) -> Memory:
    """The memory as it is, or an empty one, on the model that is to learn."""
    former = host.memories.open(name) if host.memories.find(name) else None
    model = host.model or (former.model if former else host.settings.model)
    if parse_name(model).engine in ("llamacpp", "transformers"):
        from byheart.learning.study import check_learnable

        check_learnable(on_model(host, parse_name(model).name))
    if former:
        require_own_weights(former, on_model(host, model), download=True, progress=host.progress)
    here = empty_memory(host, name, model)
    return replace(former, model=here.model, weights=here.weights) if former else here


def _study(
    runner: Runner,
    name: str,
    documents: Sequence[Document],
    work: Path,
    change: Change,
    former: Path | None,
    seconds: float | None,
    report: Report | None,
) -> tuple[dict[str, Any], list[str]]:
    """Train a LoRA, and leave both of its forms in the draft."""
    from byheart.learning.study import study

    draft = change.draft()

    def serve(folder: Path) -> Adapter:
        path = (former if folder == former else draft) / GGUF
        if folder != former:
            convert(folder, path, name, runner.settings)
        return Adapter(path, checksum(path), name=name)

    proof = study(runner, documents, work, serve=serve, former=former, seconds=seconds, progress=report)
    for file in LEARNED:
        shutil.copyfile(work / file, draft / file)
    if not (draft / GGUF).exists():
        serve(draft)
    return asdict(proof), proof.lines()
