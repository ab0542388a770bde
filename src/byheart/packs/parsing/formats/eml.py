"""Mail, with its attachments."""

import email
import email.policy
import mimetypes
import re
from collections.abc import Iterator
from email.message import EmailMessage

from byheart.packs.documents import clean
from byheart.packs.parsing.attachments import read_attachment
from byheart.packs.parsing.encoding import decode
from byheart.packs.parsing.extraction import Extraction
from byheart.packs.parsing.formats.html import html_text
from byheart.packs.parsing.formats.text import without_blobs
from byheart.packs.parsing.marks import one_line

_HEADERS = ("Subject", "From", "To", "Cc", "Bcc", "Date")
_ENCRYPTED = ("multipart/encrypted", "application/pkcs7-mime", "application/x-pkcs7-mime")
_SIGNATURES = ("application/pgp-signature", "application/pkcs7-signature", "application/x-pkcs7-signature")


def read(data: bytes, out: Extraction) -> None:
    if b"\0" in data[:4] or data.startswith(b"\xef\xbb\xbf"):  # saved by an editor, as UTF-16 or with a mark
        data = clean(decode(data)).encode()
    message = email.message_from_bytes(data.lstrip(), policy=email.policy.default)
    out.begin("heading")
    headers = {name: _header(message, name) for name in _HEADERS}
    out.paragraph("\n".join(f"{name}: {value}" for name, value in headers.items() if value))
    attached = []
    for part in _parts(message):
        if part.get_content_type() in ("text/plain", "text/html") and not (part.is_attachment() or part.get_filename()):
            out.paragraph(_body(part, out))
        elif part.get_content_type() in _ENCRYPTED:
            out.warn("An encrypted part was not read")
        elif part.get_content_type() not in _SIGNATURES:
            attached.append(part)
    for part in attached:
        read_attachment(*_attachment(part), out, inline=bool(part["Content-ID"]) and not part.is_attachment())


def _header(message: EmailMessage, name: str) -> str:
    """Parsed as free text, which keeps a malformed address or date as it was written."""
    values = (value for key, value in message.raw_items() if key.lower() == name.lower())
    return one_line(", ".join(email.policy.default.header_factory("Subject", one_line(value)) for value in values))


def _parts(message: EmailMessage) -> Iterator[EmailMessage]:
    """The bodies and attachments. Of a body that comes in several forms, the richest."""
    if message.get_content_maintype() != "multipart" or message.get_content_type() in _ENCRYPTED:
        yield message
        return
    if not message.is_multipart():  # its boundary is missing, so all of it is one text
        message.replace_header("Content-Type", "text/plain")
        yield message
        return
    parts = [leaf for part in message.iter_parts() for leaf in _parts(part)]  # type: ignore[arg-type]
    if message.get_content_subtype() == "alternative" and any(_is_html_body(part) for part in parts):
        parts = [part for part in parts if part.get_content_type() != "text/plain" or part.get_filename()]
    yield from parts


def _is_html_body(part: EmailMessage) -> bool:
    return part.get_content_type() == "text/html" and not part.get_filename() and bool(_bytes(part).strip())


def _body(part: EmailMessage, out: Extraction) -> str:
    text = _text(part, out)
    if part.get_content_type() == "text/html":
        return html_text(text, out)
    if str(part.get_param("format")).lower() == "flowed":
        text = re.sub(r"(?<!\n--) \r?\n", "" if str(part.get_param("delsp")).lower() == "yes" else " ", text)
    return without_blobs(text, out)


def _text(part: EmailMessage, out: Extraction | None = None) -> str:
    charset = part.get_content_charset("ascii")
    try:
        return _bytes(part).decode("cp1252" if charset == "iso-8859-1" else charset)  # as mail programs do
    except (LookupError, UnicodeDecodeError):  # many declare none, or the wrong one
        return decode(_bytes(part), out)


def _bytes(part: EmailMessage) -> bytes:
    if encoding := part.get("Content-Transfer-Encoding"):  # with a space after it, Python does not know base64
        part.replace_header("Content-Transfer-Encoding", str(encoding).strip())
    payload = part.get_payload(decode=True)
    return payload if isinstance(payload, bytes) else b""


def _attachment(part: EmailMessage) -> tuple[str, bytes]:
    """Its name, with an extension that tells its format, and its bytes."""
    name = part.get_filename() or "unnamed"
    if isinstance(inner := part.get_payload(), list):  # a forwarded message, or a report of delivery
        return name.removesuffix(".eml") + ".eml", b"\n".join(
            each.as_bytes() for each in inner if isinstance(each, EmailMessage)
        )
    if "." not in name:
        name += mimetypes.guess_extension(part.get_content_type()) or ""
    if part.get_content_type() in ("text/plain", "text/csv") and part.get_content_charset():
        return name, _text(part).encode()
    return name, _bytes(part)
