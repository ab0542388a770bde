"""The ZIP files that Office, OpenDocument and EPUB documents are, with their XML parts."""

import io
import posixpath
from collections.abc import Callable, Iterator
from urllib.parse import unquote
from zipfile import ZIP_DEFLATED, ZIP_STORED, ZipFile

from lxml import etree

from byheart.packs.parsing.extraction import PROTECTED, FormatError

Element = etree._Element

MAX_EXPANDED_BYTES = 1_000_000_000
_NO_MEMORY = 2  # the code of that error in libxml2
OLE_SIGNATURE = b"\xd0\xcf\x11\xe0"  # of encrypted Office files, and of those from before 2007


class Container:
    """An open ZIP file. The XML parts that `xml` returns may be edited, and `edited` gives the file with the edits."""

    def __init__(self, data: bytes) -> None:
        if data.startswith(OLE_SIGNATURE):
            raise FormatError("it has a password or is in Office's old format. Save an unprotected copy in the new.")
        self._zip = ZipFile(io.BytesIO(data))
        entries = self._zip.infolist()
        if sum(entry.file_size for entry in entries) > MAX_EXPANDED_BYTES:
            raise FormatError(f"it expands to over {MAX_EXPANDED_BYTES // 10**6:,} MB. Split it.")
        if any(entry.flag_bits & 1 for entry in entries):
            raise FormatError(PROTECTED)
        if any(entry.compress_type not in (ZIP_STORED, ZIP_DEFLATED) for entry in entries):
            raise FormatError("it is compressed in an unusual way. Export it again.")  # these expand without bound
        self.names = dict.fromkeys(entry.filename for entry in entries)
        self._parsed: dict[str, Element] = {}

    def read(self, name: str) -> bytes:
        entry = self._zip.getinfo(name)
        with self._zip.open(entry) as stream:
            return stream.read(entry.file_size + 1)

    def xml(self, name: str) -> Element:
        if name not in self._parsed:
            parser = etree.XMLParser(resolve_entities=False, huge_tree=True, remove_comments=True, remove_pis=True)
            try:
                self._parsed[name] = etree.fromstring(self.read(name), parser)
            except etree.XMLSyntaxError as error:
                if getattr(error, "code", None) == _NO_MEMORY:
                    raise MemoryError from None
                raise
        return self._parsed[name]

    def stream(self, name: str, *tags: str) -> Iterator[tuple[str, Element]]:
        """The elements of these names, in a part that may be too large to hold. Each is emptied after its turn."""
        source, patterns = io.BytesIO(self.read(name)), [f"{{*}}{tag}" for tag in tags]
        for _, element in etree.iterparse(source, tag=patterns, resolve_entities=False, huge_tree=True):
            yield local_name(element), element
            element.clear()

    def relationships(self, part: str) -> Element:
        """The list of what an Office part refers to. The file's own is that of the part ""."""
        folder, name = posixpath.split(part)
        path = posixpath.join(folder, "_rels", f"{name}.rels")
        if path not in self.names:
            self.names[path] = None
            self._parsed[path] = etree.Element(
                "{http://schemas.openxmlformats.org/package/2006/relationships}Relationships"
            )
        return self.xml(path)

    def related(self, part: str, kind: str) -> dict[str, str]:
        """The names of the parts of one kind, such as "header", that an Office part refers to, by their ids."""
        found = {
            each.get("Id", ""): resolved(part, each.get("Target", ""))
            for each in self.relationships(part)
            if each.get("Type", "").endswith(f"/{kind}")
        }
        return {key: name for key, name in found.items() if name in self.names}

    def main_part(self) -> str:
        return next(iter(self.related("", "officeDocument").values()))

    def edited(self, change: Callable[[bytes], bytes] = bytes) -> bytes:
        """The file with its edits and `change` made to each part. Pictures and embedded files become stubs."""
        file = io.BytesIO()
        with ZipFile(file, "w") as copy:
            for name in self.names:
                if name in self._parsed:
                    copy.writestr(name, change(etree.tostring(self._parsed[name], encoding="utf-8")))
                elif name.endswith((".xml", ".rels", "mimetype")):
                    copy.writestr(name, change(self.read(name)))
                else:
                    copy.writestr(name, b"-")
        return file.getvalue()


def resolved(part: str, link: str) -> str:
    """The name of the part that a link in `part` leads to."""
    return posixpath.normpath(posixpath.join("/", posixpath.dirname(part), unquote(link))).lstrip("/")


def attribute(element: Element | None, name: str, default: str = "") -> str:
    """An attribute by its local name, since the strict and the transitional Office formats differ in namespace."""
    items = element.items() if element is not None else ()
    return next((str(value) for key, value in items if str(key).rpartition("}")[2] == name), default)


def local_name(element: Element) -> str:
    return str(element.tag).rpartition("}")[2]


def child(parent: Element, name: str, text: str | None = None) -> Element:
    """Append an element in its parent's namespace."""
    element = etree.SubElement(parent, etree.QName(etree.QName(parent).namespace, name))
    element.text = text
    return element


def office_text(element: Element) -> str:
    """The text of the Word or DrawingML paragraphs under `element`, on one line."""
    runs = element.iter("{*}p", "{*}t", "{*}tab", "{*}br")
    return " ".join("".join(run.text or "" if local_name(run) == "t" else " " for run in runs).split())
