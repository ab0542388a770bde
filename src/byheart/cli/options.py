"""Options that several commands share."""

import inspect
from collections.abc import Callable
from inspect import Parameter
from pathlib import Path
from typing import Annotated

from typer import Option

from byheart.errors import InputError

Json = Annotated[bool, Option("--json", help="Print JSON.")]
ModelName = Annotated[
    str | None, Option("--model", "-m", metavar="MODEL", help="[engine:]name of a preset, hub model or file.")
]
Role = Annotated[
    str | None, Option("--role", metavar="ROLE", help="A role from byheart.toml, or auto to route each question.")
]
ReadingRole = Annotated[str | None, Option("--role", metavar="ROLE", help="Read with this role's model and adapter.")]
Pages = Annotated[
    str | None, Option("--pages", metavar="FORMAT", help="exact, quality, default, small, or widths such as k5v4.")
]
Threads = Annotated[int | None, Option("--threads", metavar="N", help="How many threads to run on.")]
GpuLayers = Annotated[
    int | None, Option("--gpu-layers", metavar="N", help="Layers to put on a GPU: 0 for none, -1 for all.")
]
Force = Annotated[bool, Option("--force", help="Overwrite a file that exists.")]
NoStore = Annotated[bool, Option("--no-store", help="Write nothing of the prompt to the disk.")]

Packs = Annotated[
    list[str] | None, Option("--pack", "-p", metavar="PACK", help="A pack to answer from, or auto. Repeatable.")
]
Whole = Annotated[bool, Option("--whole", help="Attach all the text of long packs, not their best passages.")]
ReadWhole = Annotated[bool, Option("--whole", help="Read a long pack as one text, for questions with --whole.")]
MemoryName = Annotated[
    str | None, Option("--memory", metavar="NAME", help="A memory to answer with. Without -m, on its own model.")
]
Remember = Annotated[bool, Option("--remember", help="Add what is said to the memory. For ternary ttt models.")]
Files = Annotated[
    list[Path] | None, Option("--file", "-f", metavar="PATH", help="A file or folder to answer from. Repeatable.")
]
System = Annotated[str | None, Option("--system", metavar="TEXT", help="The system prompt.")]
Passages = Annotated[
    int | None, Option("--passages", metavar="N", help="How many passages of long packs a question gets.")
]
Together = Annotated[bool, Option("--together", help="Read passages in place with each question, not apart once.")]


Temperature = Annotated[float | None, Option(metavar="X", help="0, the default, takes the likeliest token.")]
Seed = Annotated[int | None, Option(metavar="N", help="Make sampling repeatable.")]
# How an answer is sampled and where it ends, for the commands that are decorated `with_sampling`.
_SAMPLING = {
    "max_tokens": Annotated[int | None, Option(metavar="N", help="The longest answer. [default: 1024]")],
    "temperature": Temperature,
    "top_p": Annotated[float | None, Option(metavar="X", help="Sample from the tokens that make up this probability.")],
    "top_k": Annotated[int | None, Option(metavar="N", help="Sample from this many tokens.")],
    "min_p": Annotated[float | None, Option(metavar="X", help="Leave out tokens under this share of the likeliest.")],
    "seed": Seed,
    "stop": Annotated[list[str] | None, Option(metavar="TEXT", help="End the answer before this text. Repeatable.")],
}


def with_sampling(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the sampling flags. It receives them in its last parameter, `**sampling`."""
    *own, _ = inspect.signature(command).parameters.values()
    flags = [Parameter(name, Parameter.KEYWORD_ONLY, default=None, annotation=kind) for name, kind in _SAMPLING.items()]
    command.__signature__ = inspect.Signature([*own, *flags])  # type: ignore[attr-defined]
    return command


def parse_size(flag: str, text: str) -> int:
    from pydantic import ByteSize, TypeAdapter

    try:
        return TypeAdapter(ByteSize).validate_python(text)
    except ValueError:
        raise InputError(f"{flag} cannot be {text!r}. Give a size, such as 64MB or 4GB.") from None
