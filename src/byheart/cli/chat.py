"""byheart chat, and byheart chats"""

import dataclasses
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated

import typer

from byheart.cli import options
from byheart.cli.asking import follow, remembering
from byheart.cli.home import open_home, open_host
from byheart.cli.output import print_json, print_table, say, tell, tell_skipped
from byheart.errors import InputError, NotFoundError

if TYPE_CHECKING:
    from byheart.runtime.host import Host, Options
    from byheart.store import Chat, Chats

app = typer.Typer(help="Saved chats.")
_ENDINGS = ("/exit", "/quit")


def chat(
    resume: Annotated[str | None, typer.Option(metavar="NAME", help="Go on with this chat, or start it.")] = None,
    files: options.Files = None,
    packs: options.Packs = None,
    memory: options.MemoryName = None,
    remember: options.Remember = False,
    model: options.ModelName = None,
    role: options.Role = None,
    system: options.System = None,
    max_tokens: options.MaxTokens = None,
    temperature: options.Temperature = None,
    top_p: options.TopP = None,
    top_k: options.TopK = None,
    min_p: options.MinP = None,
    seed: options.Seed = None,
    stop: options.Stop = None,
    pages: options.Pages = None,
    passages: options.Passages = None,
    together: options.Together = False,
    threads: options.Threads = None,
    gpu_layers: options.GpuLayers = None,
    no_store: options.NoStore = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print each answer as one line of JSON.")] = False,
) -> None:
    """Talk with a model, one line a turn. Ctrl-C stops an answer, and Ctrl-D or /exit ends the chat."""
    from byheart.models import parse_name
    from byheart.packs import read_paths
    from byheart.runtime.packing import open_packs
    from byheart.runtime.roles import AUTO
    from byheart.store import Chat

    chats = _chats()
    try:
        talk = chats.open(resume) if resume else None
    except NotFoundError:
        talk = None
    if talk:
        tell(f"Going on with {talk.name!r}, after {len(talk.messages)} messages.")
    talk = talk or Chat(resume or time.strftime("chat-%Y%m%d-%H%M%S"))
    talk.system = talk.system if system is None else system
    talk.packs = packs or talk.packs
    if files:
        documents, skipped = read_paths(files)
        talk.files = {document.file: document.text for document in documents}
        tell_skipped(skipped)
    settings = {"pages": pages, "passages": passages, "threads": threads, "gpu_layers": gpu_layers}
    asked: Options = {"max_tokens": max_tokens, "temperature": temperature, "top_p": top_p, "top_k": top_k}
    asked.update({"min_p": min_p, "seed": seed, "stop": stop, "system": talk.system, "packs": talk.packs})
    if role and role != talk.role:
        talk.role, talk.model = role, ""  # the new role may be on another model
    if memory and memory != talk.memory:
        talk.memory, talk.model = memory, ""  # and so may the new memory
    talk.model, asked["memory"] = model or talk.model, talk.memory
    with open_host(talk.model or None, no_store, together, **settings) as host:
        open_packs([host.library], talk.packs)  # a wrong name is better refused before the first question
        talk.role = asked["role"] = talk.role or host.settings.role
        keep = remembering(host, talk.memory, talk.role) if remember else None
        if (talk.role or "").casefold() != AUTO:  # routed questions may each go to another model
            choice = host.roles.with_memory(host.roles.choose(talk.role, ""), talk.memory, host.model)
            host.roles.adapter(choice, download=True)  # as is a memory or adapter that does not fit
            with host.runner(choice) as runner:
                chosen = parse_name(runner.settings.model)
            talk.model = chosen.name if chosen.engine == "llamacpp" else f"{chosen.engine}:{chosen.name}"
        saving, earlier = host.settings.store, len(talk.messages)
        for line in _lines():
            _take_turn(host, talk, line, asked, as_json)
            if saving and talk.messages:
                chats.save(talk)
        # Only now, since each turn reads the ones before it, and would otherwise learn them twice.
        if keep and (said := talk.messages[earlier:]):
            keep([message["content"] for message in said])
    if saving and talk.messages:
        tell(f"Saved. Go on with: byheart chat --resume {talk.name!r}")


def _take_turn(host: "Host", talk: "Chat", line: str, asked: "Options", as_json: bool) -> None:
    import json

    messages = [*talk.messages, {"role": "user", "content": line}]
    try:
        answer = follow(host.submit(messages, {**asked, "texts": talk.files}, talk.name), streaming=not as_json)
    except InputError as error:
        if not sys.stdin.isatty():
            raise
        return tell(f"byheart: {error}")
    if as_json:
        print(json.dumps(answer.to_dict()), flush=True)
    if answer.text or answer.finish_reason != "cancelled":
        talk.messages = [*messages, {"role": "assistant", "content": answer.text}]
    return None


def _lines() -> Iterator[str]:
    interactive = sys.stdin.isatty()
    if interactive:
        with suppress(ImportError):
            import readline  # noqa: F401  (importing it gives input() editing and history)
    try:
        while (line := input("> " if interactive else "").strip()) not in _ENDINGS:
            if line:
                yield line
    except (EOFError, KeyboardInterrupt):
        if interactive:
            say("")  # ends the prompt's line


def _chats() -> "Chats":
    from byheart.settings import load_settings
    from byheart.store import Chats

    return Chats(load_settings().home)


@app.command("list")
def list_chats(as_json: options.Json = False) -> None:
    """List the saved chats."""
    chats, faults = _chats().all()
    for fault in faults:
        tell(str(fault))
    rows = [
        {"name": talk.name, "model": talk.model, "role": talk.role, "messages": len(talk.messages)} for talk in chats
    ]
    if as_json:
        return print_json(rows)
    return print_table(["name", "model", "role", "messages"], (row.values() for row in rows), empty="No chats yet.")


@app.command()
def show(name: str, as_json: options.Json = False) -> None:
    """Print a chat."""
    talk = _chats().open(name)
    if as_json:
        return print_json(dataclasses.asdict(talk))
    return say("\n\n".join(f"{message['role']}: {message['content']}" for message in talk.messages))


@app.command()
def remove(name: str, as_json: options.Json = False) -> None:
    """Remove a chat and its pages."""
    from byheart.runtime.blocks import chat_tag
    from byheart.store.traces import Traces

    _chats().remove(name)
    with open_home() as (store, _):
        store.release(chat_tag(name))
        Traces(store.folder.parent).forget(chat_tag(name))
    tell(f"Removed the chat {name!r}.")
    if as_json:
        print_json({"removed": [name]})
