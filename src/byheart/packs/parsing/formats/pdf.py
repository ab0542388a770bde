"""PDF: its text, tables, forms, comments, scans and attachments."""

import re

import pypdfium2
from pypdfium2 import raw

from byheart.packs.parsing.attachments import read_attachment
from byheart.packs.parsing.extraction import PROTECTED, Extraction, FormatError
from byheart.packs.parsing.layout.hyphens import join_broken_words
from byheart.packs.parsing.layout.margins import without_repeats
from byheart.packs.parsing.layout.page import TextBlock, page_blocks, page_text
from byheart.packs.parsing.pdf import annotations, pictures
from byheart.packs.parsing.pdf.drawings import drawings_of
from byheart.packs.parsing.pdf.frame import Frame
from byheart.packs.parsing.pdf.words import PageWords

_MORE_TIME = range(500, 20_001, 500)  # the pages that earn it
_GARBLED = 0.3  # the share of unknown letters at which a page is read by OCR


def read(data: bytes, out: Extraction) -> None:
    try:
        pdf = pypdfium2.PdfDocument(data)
    except pypdfium2.PdfiumError as error:
        if error.err_code in (raw.FPDF_ERR_PASSWORD, raw.FPDF_ERR_SECURITY):
            raise FormatError(PROTECTED) from error
        raise
    out.begin("page")
    if pdf.get_formtype() == raw.FORMTYPE_XFA_FULL:
        out.warn("Its XFA form was not read. Print it to PDF in Adobe Reader")
    pdf.init_forms()
    pages, pictures_seen = [], set[int]()
    for number in range(len(pdf)):
        out.counts["pages"] += 1
        if out.counts["pages"] in _MORE_TIME:
            out.extend_time()
        with out.on_page(number + 1):
            pages.append(_read_page(pdf, number, pictures_seen, out))
    last = ""
    for text in join_broken_words([page_text(blocks) for blocks in without_repeats(pages)]):
        out.new_page(runs_on=_runs_on(last, text))
        if text:
            out.write(text)
        last = text
    for attachment in map(pdf.get_attachment, range(pdf.count_attachments())):
        try:
            content = bytes(attachment.get_data())
        except pypdfium2.PdfiumError:
            out.warn("An attachment is damaged, and was not read")
        else:
            read_attachment(attachment.get_name(), content, out)


def _read_page(
    pdf: pypdfium2.PdfDocument, number: int, pictures_seen: set[int], out: Extraction
) -> tuple[list[TextBlock], float]:
    """A page's blocks and its height."""
    try:
        page = pdf[number]
    except pypdfium2.PdfiumError:
        out.warn("A page is damaged, and was not read")
        return [], 1
    text = page.get_textpage()
    frame = Frame(page, text)
    drawings, notes = drawings_of(page, frame), list(annotations.annotations_of(page, frame))
    found = PageWords(text, frame, drawings.rules + annotations.strike_lines(notes))
    garbled = found.unmapped > _GARBLED
    words, slanted = ([], []) if garbled else (found.level, found.slanted)
    if garbled or pictures.is_scan(frame, words, drawings, pictures_seen):
        extras = list(pictures.scanned_block(page, frame, words, out))
        pictures_seen.update(key for _, key in drawings.pictures)
    else:
        extras = list(pictures.picture_blocks(page, frame, words, drawings, pictures_seen, out))
        if found.unmapped > _GARBLED / 10:
            out.warn("Some letters are in a font that does not say what they are, and were left out")
    if annotations.has_unread(notes):
        out.warn("Handwriting, a stamp or a file that is pinned to a page was not read")
    page.close()

    comments = list(annotations.comments(notes, words))
    annotations.add_links(notes, words)
    blocks = page_blocks(annotations.with_field_values(notes, words), drawings.rules, extras, slanted)
    return blocks + [TextBlock(comment, 0, frame.height) for comment in comments], frame.height


def _runs_on(page: str, following: str) -> bool:
    """Whether a sentence or a table goes on from one page to the next."""
    last, first = page.rpartition("\n")[2], following.partition("\n")[0]
    if last.startswith("|") and first.startswith("|"):
        return last.count(" | ") == first.count(" | ") and bool(re.search(r"\| [-\d.,]+ \|", first))
    return len(last) > 40 and not re.search(r"[.!?:。\]|]\W*$", last) and first[:1].islower()
