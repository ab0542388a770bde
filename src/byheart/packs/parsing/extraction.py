"""What a format's reader writes to: the text, the place of each line, and what could not be read."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from byheart.packs.documents import MAX_DOCUMENT_CHARACTERS, Document, Region, Unit, clean
from byheart.packs.parsing.marks import one_line, resolve

PROTECTED = "it is protected by a password or DRM. Save an unprotected copy."
_PLACES_SHOWN = 10


class FormatError(Exception):
    """A reader refuses a file. The message gives the cause and the remedy, and is shown as it is."""


class Extraction:
    """Collects the text of one file, with that of its attachments."""

    def __init__(self, extend_time: Callable[[], None] = lambda: None) -> None:
        """A reader calls `extend_time` before each step that is long for its bytes, such as OCR of an image."""
        self.extend_time = extend_time
        self.attachments: list[str] = []  # the names of those that are being read, outermost first
        self.counts: Counter[str] = Counter()  # of the work that is limited for each file
        self._lines: list[str] = []
        self._sources: dict[int, tuple[int, int]] = {}
        self._page_starts: list[int] = []
        self._regions: list[Region] = []
        self._page = 0
        self._characters = 0
        self._warnings: dict[str, list[str]] = {}

    def begin(self, unit: Unit, name: str = "") -> None:
        """Start a region whose places are counted in `unit`, such as the rows of the sheet `name`."""
        self.end_paragraph()
        names = [*(f"attachment {file}" for file in self.attachments), one_line(name)]
        self._regions.append(Region(len(self._lines) + 1, unit, ", ".join(filter(None, names))))
        self._page = 0

    def new_page(self, *, runs_on: bool = False) -> None:
        """Start the next page, slide or notebook cell. If `runs_on`, it continues the last paragraph or table."""
        if not runs_on:
            self.end_paragraph()
        self._page_starts.append(len(self._lines) + 1)
        self._page += 1

    @contextmanager
    def on_page(self, number: int) -> Iterator[None]:
        """Have warnings name this page, which is looked at before any is written."""
        self._page, written = number, self._page
        yield
        self._page = written

    def write(self, text: str, source: tuple[int, int] | None = None) -> None:
        """Add lines. `source` is the first and last row or line that they come from."""
        for line in clean(resolve(text)).split("\n"):
            self._add(line.rstrip())
            if source:
                self._sources[len(self._lines)] = source

    def copy(self, text: str) -> None:
        """Add the whole of a text file as it is."""
        for number, line in enumerate(clean(text).split("\n"), 1):
            self._add(line)
            if len(self._lines) != number:
                self._sources[len(self._lines)] = (number, number)

    def paragraph(self, text: str) -> None:
        """Add lines that stand apart from those around them."""
        if text.strip():
            self.end_paragraph()
            self.write(text.strip("\n"))
            self.end_paragraph()

    def end_paragraph(self) -> None:
        if self._lines and self._lines[-1]:
            self._lines.append("")

    def warn(self, message: str) -> None:
        """Tell the user of something at the present place that was not read, or not for certain."""
        places = self._warnings.setdefault(message, [])
        if self._regions:
            region = self._regions[-1]
            page = f"{region.unit} {self._page}" if self._page else ""
            places.append(", ".join(filter(None, [region.name, page])))

    def document(self, file: str) -> Document:
        """The result. Raises FormatError if there is no text and a warning says why."""
        text, warnings = "\n".join(self._lines), [_with_places(*item) for item in self._warnings.items()]
        if warnings and not text.strip():
            raise FormatError(f"no text was found in it. {' '.join(warnings)}")
        numbers = range(1, len(self._lines) + 1) if self._sources else ()
        return Document.from_text(
            file,
            text,
            source_lines=[self._sources.get(number, (number, number)) for number in numbers],
            page_starts=self._page_starts,
            regions=self._regions,
            warnings=warnings,
        )

    def _add(self, line: str) -> None:
        self._characters += len(line) + 1
        if self._characters > MAX_DOCUMENT_CHARACTERS + 1:
            raise FormatError(f"it has over {MAX_DOCUMENT_CHARACTERS:,} characters. Split it.")
        self._lines.append(line)


def _with_places(message: str, places: list[str]) -> str:
    named = list(dict.fromkeys(filter(None, places)))
    if len(named) > _PLACES_SHOWN:
        named[_PLACES_SHOWN:] = [f"{len(named) - _PLACES_SHOWN:,} more"]
    if named:
        return f"{message} ({'; '.join(named)})."
    return f"{message} ({len(places):,} times)." if len(places) > 1 else f"{message}."
