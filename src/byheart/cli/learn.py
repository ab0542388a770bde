"""byheart learn"""

import time
from pathlib import Path
from typing import Annotated

import typer

from byheart.cli import options
from byheart.cli.ask import paths_and_piped
from byheart.cli.home import open_host
from byheart.cli.output import Meter, print_json, say, tell, tell_skipped


def learn(
    name: str,
    paths: Annotated[list[Path], typer.Argument(help="Files and folders, or - for piped text.")],
    model: options.ModelName = None,
    minutes: Annotated[
        float | None, typer.Option(metavar="X", help="The time budget. [default: 10, and none for a ttt model]")
    ] = None,
    threads: options.Threads = None,
    gpu_layers: options.GpuLayers = None,
    as_json: options.Json = False,
) -> None:
    """Learn documents into a memory, or add them to one, and print the proof. An interrupted run can be resumed."""
    from byheart.jobs.learning import job

    started, seconds = time.monotonic(), None if minutes is None else minutes * 60
    named, texts = paths_and_piped(paths)
    try:
        with open_host(model, threads=threads, gpu_layers=gpu_layers) as host, Meter() as meter:
            memory, skipped, lines = job.learn(host, name, named, texts, seconds=seconds, report=meter)
    except KeyboardInterrupt:
        tell("Interrupted. The memory is as it was, and the same command goes on from the last checkpoint.")
        raise
    tell_skipped(skipped)
    if as_json:
        return print_json(memory.to_dict())
    summary = f"{name}: revision {memory.revision}, {memory.tokens:,} tokens learned in all"
    return say("\n".join([f"{summary}, {time.monotonic() - started:.0f} s.", *lines]))
