"""byheart calibrate"""

import dataclasses
from pathlib import Path
from typing import Annotated

from typer import Option

from byheart.cli import options
from byheart.cli.output import Meter, print_json, print_table, say, tell_loading, tell_skipped


def calibrate(
    model: options.ModelName = None,
    files: Annotated[
        list[Path] | None,
        Option("--file", "-f", metavar="PATH", help="Text like yours. Without any, the model writes some. Repeatable."),
    ] = None,
    tokens: Annotated[
        int, Option(min=384, max=16384, help="How much to train on. As much again is for trying.")
    ] = 3072,
    threads: options.Threads = None,
    as_json: options.Json = False,
) -> None:
    """Make a model's page selector, for --pages quality and small, and show what it gains."""
    from byheart.jobs.calibration import job
    from byheart.packs import read_paths
    from byheart.settings import load_settings

    documents, skipped = read_paths(files) if files else ([], [])
    tell_skipped(skipped)
    text = "\n\n".join(document.text for document in documents)
    with Meter() as meter:
        made = job.calibrate(load_settings(model=model, threads=threads), text, tokens, meter, tell_loading)
    if as_json:
        return print_json(dataclasses.asdict(made))
    rows = [
        [trial.pages, trial.kind, f"{trial.bits:.2f}", f"{trial.kl:.5f}", trial.saving and f"{trial.saving:.0%}"]
        for trial in sorted(made.trials, key=lambda trial: trial.bits)
    ]
    print_table(["pages", "chosen by", "bits", "KL", "bytes saved at equal KL"], rows, empty="")
    say(
        f"\nTried on {made.tokens:,} tokens that it was not trained on. Wrote {', '.join(made.profiles)} to {made.file}"
    )
    if "default" not in made.profiles:
        say("The selector did not beat k5v4 in both bits and KL, so k5v4 stays this model's default.")
    return None
