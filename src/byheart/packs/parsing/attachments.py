"""Reading the files that are attached to a mail or a PDF."""

from byheart.packs.documents import shown_name
from byheart.packs.parsing.extraction import Extraction, FormatError
from byheart.packs.parsing.formats import extract, format_of
from byheart.packs.parsing.ocr import picture_text

MAX_DEPTH = 5
MAX_ATTACHMENTS = 1000  # for one file, at all depths


def read_attachment(file: str, data: bytes, out: Extraction, *, inline: bool = False) -> None:
    """Write an attachment under its name. One that cannot be read costs a warning, and not the file around it.

    A picture that is `inline`, such as a logo, is part of the text and no scan.
    """
    file = shown_name(file)[-200:]
    out.counts["attachments"] += 1
    if len(out.attachments) >= MAX_DEPTH or out.counts["attachments"] > MAX_ATTACHMENTS:
        out.warn(f"Attachments past the first {MAX_ATTACHMENTS:,}, or nested over {MAX_DEPTH} deep, were not read")
        return
    out.attachments.append(file)
    out.begin("heading")
    try:
        if inline and format_of(file).module == "image":
            out.paragraph(picture_text(data, out))
        else:
            out.paragraph(f"Attachment: {file}")
            extract(file, data, out)
    except FormatError as refusal:
        out.warn(f"An attachment was not read: {str(refusal).removesuffix('.')}")
    except (ImportError, MemoryError):
        raise
    except Exception:  # a damaged file can make a parser raise anything
        out.warn("An attachment is damaged, and was not read to its end")
    finally:
        out.attachments.pop()
