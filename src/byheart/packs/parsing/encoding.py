"""Turning bytes into text."""

from contextlib import suppress

from byheart.packs.parsing.extraction import Extraction, FormatError

_BINARY = "it is a binary file of a kind that byheart does not read. Save it as text, PDF, DOCX, XLSX or PPTX."
_SURE = 0.2
# chardet goes by the letters of languages. Where a text has only these signs it would take £3 for a Polish Ł3.
_SIGNS = "€£¥¢µ°±²³¼½¾§©®×·–—‘’“”•…™\xa0".encode("cp1252")


def decode(data: bytes, out: Extraction | None = None, *, markup: bool = False) -> str:
    """The text in `data`. `out` is warned if its encoding is in doubt. `markup` may declare an older one."""
    if b"\0" not in data and b"\x1b$B" not in data:  # UTF-16 and ISO-2022-JP can pass for UTF-8
        with suppress(UnicodeDecodeError):
            return data.decode("utf-8-sig")  # most files, which so do not wait for chardet to load
    from chardet import EncodingEra, detect

    era = EncodingEra.MODERN_WEB | EncodingEra.LEGACY_ISO if markup else EncodingEra.MODERN_WEB
    found = detect(data, encoding_era=era, prefer_superset=True, max_bytes=len(data))
    encoding = found["encoding"]
    if not encoding:
        raise FormatError(_BINARY)
    if found["confidence"] < _SURE and data.translate(None, _SIGNS).isascii():
        encoding = "cp1252"
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError:
        raise FormatError(_BINARY) from None
    if "\0" in text:
        raise FormatError(_BINARY)
    if out and found["confidence"] < _SURE and text != data.decode("cp1252", "replace"):
        out.warn(f"Its encoding was taken to be {encoding}. If letters look wrong, save it as UTF-8")
    return text
