"""The child process that parses one file: its bytes come in, and one JSON object goes out.

Each byte on standard error asks the parent for more time, for a long step such as OCR of an image.
"""

import json
import os
import sys
from contextlib import suppress
from typing import Any

from byheart.packs.documents import UnreadableError
from byheart.packs.parsing.extraction import Extraction, FormatError
from byheart.packs.parsing.formats import extract, format_of

MAX_MEMORY_BYTES = 3_000_000_000


def parse(file: str, data: bytes, out: Extraction) -> dict[str, Any]:
    """The fields of the file's document, or the `reason` why there is none."""
    try:
        extract(file, data, out)
        return vars(out.document(file))
    except FormatError as refusal:
        return {"reason": str(refusal)}
    except UnreadableError as error:
        return {"reason": error.reason}
    except ImportError as error:
        return {"reason": f"its parser cannot be loaded ({error}). Reinstall byheart.", "transient": True}
    except MemoryError:
        reason = f"parsing it ran out of memory, of which it may use {MAX_MEMORY_BYTES // 10**9} GB. Split it."
        return {"reason": reason, "transient": True}
    except Exception:  # a damaged file can make a parser raise anything
        return {"reason": f"it is damaged, or is no {format_of(file, data).title} file. Export it again."}


def main() -> None:
    if sys.platform != "win32":
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        with suppress(ValueError, OSError):  # a lower limit is already set, or the system has none
            resource.setrlimit(resource.RLIMIT_AS, (MAX_MEMORY_BYTES, MAX_MEMORY_BYTES))
    # What a library prints must reach neither stream.
    result, progress, nowhere = os.dup(1), os.dup(2), os.open(os.devnull, os.O_WRONLY)
    os.dup2(nowhere, 1)
    os.dup2(nowhere, 2)
    parent = os.getppid()

    def extend_time() -> None:
        if os.getppid() != parent:  # it was killed, and nobody waits for the rest
            os._exit(1)
        os.write(progress, b".")

    with open(result, "w") as stream:
        stream.write(json.dumps(parse(sys.argv[1], sys.stdin.buffer.read(), Extraction(extend_time))))


if __name__ == "__main__":
    main()
