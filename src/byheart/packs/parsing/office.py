"""Writing what anydoc reads from a Word, PowerPoint, OpenDocument or RTF file.

anydoc resolves styles, automatic numbers, merged cells, fields and equations. What it passes over, such as
superscripts and comments, each format's reader first writes into the file as plain text.
"""

import re
from collections.abc import Mapping, Sequence

import anydoc

from byheart.packs.parsing import marks
from byheart.packs.parsing.containers import Container
from byheart.packs.parsing.extraction import PROTECTED, Extraction, FormatError
from byheart.packs.parsing.ocr import picture_text
from byheart.packs.parsing.tables import Cell, nested_table_text, table_text

CHART = "Of a chart, only the title and any stored values were read"
NEW_SLIDE = "\ufdd6"  # a paragraph of this alone starts a slide
WARNING = "\ufdd9"  # a paragraph that starts with this is a warning about its place, and no text


def write_office(
    source: Container | bytes, kind: anydoc.Format, out: Extraction, note_labels: Mapping[str, str] | None = None
) -> None:
    """Convert and write a file. `note_labels` has the marks of footnotes, by id, where they are not just 1, 2, 3."""
    container = source if isinstance(source, Container) else None
    try:
        document = anydoc.to_document(source.edited() if isinstance(source, Container) else source, kind)
    except anydoc.EncryptedError:
        raise FormatError(PROTECTED) from None
    except anydoc.ResourceLimitError:
        raise FormatError("it is too large or too deeply nested to parse. Split it.") from None
    slides = kind in ("pptx", "odp")
    out.begin("slide" if slides else "heading")
    _Renderer(document, container, out, dict(note_labels or {}), slides).write(document.blocks)


class _Renderer:
    def __init__(
        self,
        document: anydoc.Document,
        container: Container | None,
        out: Extraction,
        labels: dict[str, str],
        slides: bool,
    ) -> None:
        self._container, self._out, self._labels, self._slides = container, out, labels, slides
        self._assets = document.assets
        self._unwritten = {note.id: note for note in document.notes}
        self._cited: list[anydoc.Note] = []  # in the present block
        self._numbers = {"footnote": 0, "endnote": 0}
        self._seen_assets: set[int] = set()

    def write(self, blocks: Sequence[anydoc.Block]) -> None:
        """Each footnote follows the block that cites it, so that a passage has both."""
        for block in blocks:
            text = self._block(block, in_cell=False)
            if text == NEW_SLIDE:
                self._out.new_page()
            elif text.startswith(WARNING):
                self._out.warn(text.removeprefix(WARNING))
            else:
                self._out.paragraph(text)
            while self._cited:
                note = self._cited.pop(0)
                self._out.paragraph(f"[^{self._labels[note.id]}]: {marks.one_line(self._blocks(note.blocks, True))}")

    def _blocks(self, blocks: Sequence[anydoc.Block] | None, in_cell: bool) -> str:
        return "\n".join(filter(str.strip, (self._block(block, in_cell) for block in blocks or ())))

    def _block(self, block: anydoc.Block, in_cell: bool) -> str:
        if block.list:
            return self._list(block.list, in_cell)
        if block.table:
            return self._table(block.table, in_cell)
        if block.kind == "block_quote":
            text = self._blocks(block.blocks, in_cell)
            return f"Speaker's notes: {text}" if self._slides else text
        if block.kind == "code_block":
            return block.text or "" if in_cell else f"```\n{block.text}\n```"
        if block.kind == "math":
            return f"$${block.text}$$"
        text = re.sub(r" {2,}", " ", self._inlines(block.content)).strip()
        if block.kind == "heading" and text and not in_cell:
            return f"{'#' * min(block.level or 1, 6)} {marks.one_line(text)}"
        return text

    def _list(self, items: anydoc.List, in_cell: bool) -> str:
        lines = []
        for number, item in enumerate(items.items, items.start):
            label = (
                "-" if items.marker == "bullet" else item.marker_label or f"{marks.list_number(number, items.marker)}."
            )
            if text := self._blocks(item.blocks, in_cell):
                lines.append(("  " if item.blocks[0].list else f"{label} ") + text.replace("\n", "\n  "))
        return "\n".join(lines)

    def _table(self, table: anydoc.Table, in_cell: bool) -> str:
        slots = table.grid
        origins = [slot.cell for row in slots for slot in row if slot.cell]
        if len(origins) == 1:  # a frame around ordinary text
            return "\n\n".join(self._block(block, in_cell) for block in origins[0].blocks)
        grid: list[list[Cell]] = []
        for row in slots:
            grid.append([])
            for slot in row:
                if slot.cell:
                    grid[-1].append(Cell(self._blocks(slot.cell.blocks, True)))
                else:
                    grid[-1].append(grid[slot.origin_row or 0][slot.origin_col or 0])
        return nested_table_text(grid) if in_cell else table_text(grid)

    def _inlines(self, inlines: Sequence[anydoc.Inline] | None) -> str:
        return "".join(map(self._inline, inlines or ()))

    def _inline(self, inline: anydoc.Inline) -> str:
        match inline.kind:
            case "text":
                return marks.struck(inline.text or "") if inline.style and inline.style.strike else inline.text or ""
            case "link":
                target = inline.target.value if inline.target and inline.target.kind != "anchor" else ""
                return marks.link(self._inlines(inline.content), target)
            case "image":
                return marks.picture(inline.alt or "") + self._picture(inline.source)
            case "note_ref":
                return self._cite(inline.note_id or "")
            case "math":
                return f"${inline.text}$"
            case "checkbox":
                return marks.tick_box(bool(inline.checked)) + " "
            case "line_break":
                return "\n"
        return ""

    def _cite(self, key: str) -> str:
        if note := self._unwritten.pop(key, None):
            self._numbers[note.kind] += 1
            style = "decimal" if note.kind == "footnote" else "lower_roman"
            self._labels.setdefault(key, marks.list_number(self._numbers[note.kind], style))
            self._cited.append(note)
        return f"[^{self._labels[key]}]" if key in self._labels else " "

    def _picture(self, source: anydoc.ImageSource | None) -> str:
        if not source or source.asset_id is None:
            self._out.warn("A drawing or linked picture was not read")
            return " "
        if source.asset_id in self._seen_assets:
            return " "
        self._seen_assets.add(source.asset_id)
        asset = self._assets[source.asset_id]
        if not asset.media_type.startswith("image/"):
            self._out.warn("An embedded object was not read")
            return " "
        data = self._container.read(asset.origin_part) if self._container else asset.data
        return f"\n{text}\n" if (text := picture_text(data, self._out)) else " "
