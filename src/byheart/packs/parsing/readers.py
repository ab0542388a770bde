"""Turning the bytes of one file into a document, within limits of size, time and memory."""

import json
import os
import sys
import time
from collections.abc import Callable
from contextlib import suppress

from byheart.packs.documents import MAX_DOCUMENT_CHARACTERS, MAX_FILE_BYTES, Document, UnreadableError, shown_name
from byheart.packs.parsing.encoding import decode
from byheart.packs.parsing.extraction import Extraction, FormatError
from byheart.packs.parsing.formats import extract, format_of, suffix_of
from byheart.packs.parsing.triples import read_triples

# Raise this when the readers give other text for the same bytes. A refresh then parses unchanged files again.
READERS_VERSION = 1
PARSER_SECONDS = 60
PARSER_SECONDS_PER_MEGABYTE = 5
PARSER_SECONDS_PER_STEP = 60
CHILD = ["-P", "-m", "byheart.packs.parsing.child"]
# Each thread of these libraries reserves address space, which counts against the child's limit.
_CHILD_ENVIRONMENT = {"OPENBLAS_NUM_THREADS": "1", "OPENCV_FOR_THREADS_NUM": "1", "MALLOC_ARENA_MAX": "2"}


def read_bytes(file: str, data: bytes, check: Callable[[], None] | None = None) -> Document:
    """The document in `data`. Raises UnreadableError with the file's name and the cause.

    `check` is called every second while a child process parses the file, and stops it by raising.
    """
    check_file_size(file, len(data))
    if not data:
        return Document.from_text(file, "")
    if format_of(file, data).isolated:
        return _parse_in_child(file, data, check)
    if suffix_of(file) == ".json" and (pack := read_triples(file, read_text(file, data))):
        return pack.documents[0]
    out = Extraction()
    try:
        extract(file, data, out)
        return out.document(file)
    except FormatError as refusal:
        raise UnreadableError(file, str(refusal)) from None


def read_text(file: str, data: bytes) -> str:
    """The plain text in `data`, whatever the file's name."""
    try:
        return Document.from_text(file, decode(data)).text
    except FormatError as refusal:
        raise UnreadableError(file, str(refusal)) from None


def check_file_size(file: str, size: int) -> None:
    limit = MAX_FILE_BYTES if format_of(file).binary else MAX_DOCUMENT_CHARACTERS
    if size > limit:
        raise UnreadableError(file, f"it is larger than {limit // 10**6} MB. Split it or leave it out.")


def _parse_in_child(file: str, data: bytes, check: Callable[[], None] | None) -> Document:
    """Parse in a child process, so that a parser that hangs, crashes or balloons costs this file alone."""
    output = _run_child(file, data, check)
    try:
        result = json.loads(output)
    except ValueError:
        reason = "its parser crashed or ran out of memory. Export it again."
        raise UnreadableError(file, reason, transient=True) from None
    if "reason" in result:
        raise UnreadableError(file, result["reason"], transient="transient" in result)
    return Document.from_text(**result | {"file": file})


def _run_child(file: str, data: bytes, check: Callable[[], None] | None) -> bytes:
    from subprocess import PIPE, Popen, TimeoutExpired
    from tempfile import TemporaryFile

    started, seconds = time.monotonic(), PARSER_SECONDS + PARSER_SECONDS_PER_MEGABYTE * (len(data) // 10**6)
    command = [sys.executable, *CHILD, shown_name(file)[-100:].encode("ascii", "replace").decode()]
    with (
        TemporaryFile() as progress,
        Popen(
            command, bufsize=0, stdin=PIPE, stdout=PIPE, stderr=progress, env=os.environ | _CHILD_ENVIRONMENT
        ) as child,
    ):
        try:
            assert child.stdin
            with suppress(BrokenPipeError), open(child.stdin.fileno(), "wb", closefd=False) as stream:
                stream.write(data)
            while True:
                with suppress(TimeoutExpired):
                    return child.communicate(timeout=min(seconds, 1))[0]
                if check:
                    check()
                allowed = seconds + PARSER_SECONDS_PER_STEP * os.fstat(progress.fileno()).st_size
                if time.monotonic() - started > allowed:
                    reason = f"parsing it took over {allowed} s. Export it again or split it."
                    raise UnreadableError(file, reason, transient=True)
        finally:
            child.kill()
