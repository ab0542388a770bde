"""Where a run's files go."""

import os
import time
from collections.abc import Sequence
from pathlib import Path

from byheart.errors import InputError
from byheart.files import replacing
from byheart.jobs.compare.report import html
from byheart.jobs.compare.results import Run


def destinations(out: Path | None, suite: str, inputs: Sequence[Path]) -> list[Path]:
    """Choose the paths of the JSON file and the report, and check them now, since a run may take hours."""
    stem = out or Path()
    if stem.is_dir():
        stem /= f"compare-{suite}-{time.strftime('%Y%m%d-%H%M%S')}"
    name = stem.stem if stem.suffix.lower() in (".json", ".html") else stem.name
    targets = [stem.with_name(name + suffix) for suffix in (".json", ".html")]
    folder = next(parent for parent in stem.absolute().parents if parent.exists())
    for target in targets:
        if target.resolve() in [file.resolve() for file in inputs]:
            raise InputError(f"The results would replace {target}, which is an input. Give another --out.")
        if target.is_dir() or not (folder.is_dir() and os.access(folder, os.W_OK)):
            raise InputError(f"Cannot write {target}. Give --out a place in a folder that you may write to.")
    return targets


def save(run: Run, targets: Sequence[Path]) -> None:
    for target in targets:
        with replacing(target) as file:
            file.write_text(run.to_json() if target.suffix == ".json" else html(run), "utf-8", "replace")
