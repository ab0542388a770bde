"""The file formats. Each is a module here with `read(data: bytes, out: Extraction)`, and a line in `FORMATS`."""

import importlib
import re
from dataclasses import dataclass
from pathlib import PurePath

from byheart.packs.parsing.extraction import Extraction, FormatError


@dataclass(frozen=True)
class FileFormat:
    module: str
    title: str  # for messages
    suffixes: str
    signature: bytes = b""  # a pattern for the start of a file that is of this format whatever its name
    isolated: bool = True  # whether a child process parses it
    binary: bool = True  # whether it may be far larger than its text


TEXT = FileFormat("text", "text", "", isolated=False, binary=False)
FORMATS = [
    FileFormat("csv", "CSV", ".csv .tsv", isolated=False, binary=False),
    FileFormat("docx", "DOCX", ".docx .docm .dotx"),
    FileFormat("eml", "mail", ".eml .mht .mhtml"),
    FileFormat("epub", "EPUB", ".epub"),
    FileFormat("html", "HTML", ".html .htm .xhtml", binary=False),
    FileFormat("image", "image", ".png .jpg .jpeg .tif .tiff .webp .bmp .gif .avif .heic .heif"),
    FileFormat("ipynb", "Jupyter notebook", ".ipynb"),
    FileFormat("json", "JSON", ".json .jsonl .ndjson", isolated=False, binary=False),
    FileFormat("odf", "OpenDocument", ".odt .ott .odp .otp .ods .ots"),
    FileFormat("pdf", "PDF", ".pdf", rb"%PDF-"),
    FileFormat("pptx", "PPTX", ".pptx .pptm .ppsx .potx"),
    FileFormat("rtf", "RTF", ".rtf", rb"\{\\rtf1"),
    FileFormat("xls", "XLS", ".xls"),
    FileFormat("xlsx", "XLSX", ".xlsx .xlsm .xltx"),
]
_BY_SUFFIX = {suffix: each for each in FORMATS for suffix in each.suffixes.split()}
_SAVE_AS = {".doc": ".docx", ".ppt": ".pptx", ".xlsb": ".xlsx", ".msg": ".eml"}
_SAVE_AS |= {".pages": ".docx", ".numbers": ".xlsx"}


def suffix_of(file: str) -> str:
    return PurePath(file).suffix.lower()


def format_of(file: str, data: bytes = b"") -> FileFormat:
    signed = (each for each in FORMATS if each.signature and re.match(each.signature, data))
    return next(signed, None) or _BY_SUFFIX.get(suffix_of(file), TEXT)


def extract(file: str, data: bytes, out: Extraction) -> None:
    """Write the text of a file to `out`, in this process."""
    found, suffix = format_of(file, data), suffix_of(file)
    if found is TEXT and suffix in _SAVE_AS and b"\0" in data:
        raise FormatError(f"{suffix} files are not read. Save it as {_SAVE_AS[suffix]} or PDF.")
    importlib.import_module(f"{__name__}.{found.module}").read(data, out)
