"""How long files take to parse, each in its child process as `byheart read` does it.

    python -m benchmarks.documents DATA

The files are made from the articles in DATA/xquad.
"""

import argparse
import io
import time
from itertools import cycle, islice
from pathlib import Path
from statistics import median

import docx
import openpyxl
import pypdfium2
from fpdf import FPDF

from benchmarks.common import articles, print_table
from byheart.packs import read_bytes

WORDS_TO_A_LINE = 14
LINES_TO_A_PAGE = 48


def text_pdf(words: list[str], pages: int) -> bytes:
    document, supply = FPDF(unit="pt"), cycle(words)
    document.set_font("helvetica", size=10)
    for page in range(1, pages + 1):
        document.add_page()
        for line in range(LINES_TO_A_PAGE):
            document.text(50, 110 + 13 * line, " ".join(islice(supply, WORDS_TO_A_LINE)))
        document.text(280, 810, f"Page {page}")
    return bytes(document.output())


def scanned_page(words: list[str]) -> bytes:
    file = io.BytesIO()
    pypdfium2.PdfDocument(text_pdf(words, 1))[0].render(200 / 72).to_pil().save(file, "PDF", resolution=200)
    return file.getvalue()


def word_document(words: list[str], paragraphs: int) -> bytes:
    document, supply, file = docx.Document(), cycle(words), io.BytesIO()
    for _ in range(paragraphs):
        document.add_paragraph(" ".join(islice(supply, 100)))
    document.save(file)
    return file.getvalue()


def workbook(words: list[str], rows: int) -> bytes:
    book, file = openpyxl.Workbook(write_only=True), io.BytesIO()
    sheet = book.create_sheet()
    sheet.append(list("abcdefghij"))
    for row, word in zip(range(rows), cycle(words)):
        sheet.append([word, *(row * column for column in range(9))])
    book.save(file)
    return file.getvalue()


def measure(title: str, file: str, data: bytes, runs: int) -> tuple[str, str, str]:
    seconds = []
    for _ in range(runs):
        started = time.perf_counter()
        document = read_bytes(file, data)
        seconds.append(time.perf_counter() - started)
    return title, f"{len(document.text):,}", f"{median(seconds):.1f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--runs", type=int, default=3)
    options = parser.parse_args()
    text = " ".join(path.read_text("utf-8") for path in articles(options.data))
    words = [word for word in text.split() if word.isascii()]  # the PDF's font has no others
    files = [
        *((f"text PDF, {pages:,} pages", "a.pdf", text_pdf(words, pages)) for pages in (30, 300, 3000)),
        ("scanned PDF, 1 page", "a.pdf", scanned_page(words)),
        ("DOCX, 200,000 words", "a.docx", word_document(words, 2000)),
        ("XLSX, 100,000 cells", "a.xlsx", workbook(words, 10_000)),
    ]
    print_table(["file", "characters", "seconds"], (measure(*file, options.runs) for file in files))


if __name__ == "__main__":
    main()
