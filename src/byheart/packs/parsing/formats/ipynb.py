"""Jupyter notebooks: their prose, their code and what it printed."""

import json
from typing import Any

from byheart.packs.parsing import marks
from byheart.packs.parsing.encoding import decode
from byheart.packs.parsing.extraction import Extraction
from byheart.packs.parsing.formats.html import html_text
from byheart.packs.parsing.formats.text import without_blobs


def read(data: bytes, out: Extraction) -> None:
    notebook = json.loads(decode(data))
    out.begin("cell")
    # Before version 4 of the format, cells lay in worksheets and had other keys.
    for cell in (cell for sheet in notebook.get("worksheets") or [notebook] for cell in sheet["cells"]):
        out.new_page()
        source = without_blobs(_joined(cell.get("source", cell.get("input", ""))), out)
        out.paragraph(_fenced(source) if cell["cell_type"] == "code" else source)
        if cell.get("attachments"):
            out.warn("A picture was not read")
        for output in cell.get("outputs", ()):
            text = _output(output, out)
            out.paragraph(f"Output:\n{text}" if text.strip() else "")


def _output(output: dict[str, Any], out: Extraction) -> str:
    shown = output.get("data", {})
    if "png" in output or any(kind.startswith(("image/", "application/vnd.")) for kind in shown):
        out.warn("A plot or picture was not read")
        return ""
    if "ename" in output:
        return marks.one_line(f"{output['ename']}: {output.get('evalue', '')}")
    if "text/html" in shown and (text := html_text(_joined(shown["text/html"]), out)):
        return text
    if prose := shown.get("text/markdown") or shown.get("text/latex"):
        return without_blobs(_joined(prose), out)
    return _fenced(without_blobs(_joined(shown.get("text/plain") or output.get("text", "")), out))


def _joined(lines: str | list[str]) -> str:
    return "".join(lines)


def _fenced(code: str) -> str:
    fence = "````" if "```" in code else "```"
    return f"{fence}\n{code.rstrip()}\n{fence}" if code.strip() else ""
