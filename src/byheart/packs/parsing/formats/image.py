"""Scans and photos of text."""

import io

from pi_heif import register_heif_opener
from PIL import Image, ImageSequence

from byheart.packs.parsing.extraction import Extraction, FormatError
from byheart.packs.parsing.ocr import scan_text

_KINDS = ("PNG", "JPEG", "TIFF", "WEBP", "BMP", "GIF", "AVIF", "HEIF")


def read(data: bytes, out: Extraction) -> None:
    register_heif_opener()
    try:
        image = Image.open(io.BytesIO(data), formats=_KINDS)
        out.begin("page")
        for page in ImageSequence.Iterator(image) if image.format == "TIFF" else [image]:
            out.new_page()
            out.paragraph(scan_text(page, out))
    except Image.DecompressionBombError:
        raise FormatError("it has too many pixels. Scale it down.") from None
