"""Turning bytes into text."""

from contextlib import suppress

from byheart.packs.parsing.extraction import Extraction, FormatError

_BINARY = "it is a binary file of a kind that byheart does not read. Save it as text, PDF, DOCX, XLSX or PPTX."
_SURE = 0.2
# On a short text the scores are close, and chardet would take £3 for a Polish Ł3. So the commonest counts double.
_WEIGHTS: dict[str | None, int] = {"Windows-1252": 2}


def decode(data: bytes, out: Extraction | None = None, *, markup: bool = False) -> str:
    """The text in `data`. `out` is warned if its encoding is in doubt. `markup` may declare an older one."""
    if b"\0" not in data and b"\x1b$B" not in data:  # UTF-16 and ISO-2022-JP can pass for UTF-8
        with suppress(UnicodeDecodeError):
            return data.decode("utf-8-sig")  # most files, which so do not wait for chardet to load
    from chardet import EncodingEra, detect_all

    era = EncodingEra.MODERN_WEB | EncodingEra.LEGACY_ISO if markup else EncodingEra.MODERN_WEB
    guesses = detect_all(data, ignore_threshold=True, encoding_era=era, prefer_superset=True, max_bytes=len(data))
    found = max(guesses, key=lambda guess: guess["confidence"] * _WEIGHTS.get(guess["encoding"], 1))
    encoding = found["encoding"]
    if not encoding:
        raise FormatError(_BINARY)
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError:
        raise FormatError(_BINARY) from None
    if "\0" in text:
        raise FormatError(_BINARY)
    if out and found["confidence"] < _SURE and text != data.decode("cp1252", "replace"):
        out.warn(f"Its encoding was taken to be {encoding}. If letters look wrong, save it as UTF-8")
    return text
