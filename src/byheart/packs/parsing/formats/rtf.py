"""Rich Text Format."""

import re
from dataclasses import dataclass, replace

from byheart.packs.parsing import marks
from byheart.packs.parsing.extraction import Extraction
from byheart.packs.parsing.office import write_office

# A Unicode letter goes with the stand-in that follows it, and the bytes of one letter stay together.
_TEXT = rb"\\u-?\d+ ?(?:\\'..|\?)?|(?:\\'..|\\[\\{}~_]|[^\\{}])++"
_TOKEN = re.compile(rb"(?P<text>%s)|\\(?P<word>[a-zA-Z]+)(?P<number>-?\d+)? ?|\\.|[{}]" % _TEXT, re.DOTALL)
_MARGIN = re.compile(rb"(header|footer)[lrf]?")
_HEADING_STYLE = re.compile(rb"\{\\s(\d+)[^{};]{0,2000}?[hH]eading ([1-6]);")
_TICK_BOX = re.compile(rb"(?:(?!\\field\b).)*?FORMCHECKBOX(?:(?!\\fldrslt|\\field\b).)*", re.DOTALL)
_ALT_TEXT = re.compile(rb"(?:(?!\\pict\b).)*?\\sn wzDescription\}\s*\{\\sv ([^{}]+)\}", re.DOTALL)
_FIELD_BYTES = 2000
_ENDS = {marks.RAISED: marks.RAISED_END, marks.LOWERED: marks.LOWERED_END}
# Groups that hold definitions or data, and no text.
_DEFINITIONS = (b"fonttbl", b"stylesheet", b"listtable", b"listoverridetable", b"info", b"pict", b"fldinst")


@dataclass(frozen=True)
class _Group:
    """What holds for the text at one depth of braces."""

    sink: list[bytes]  # where its tokens go
    script: str = ""  # the mark for raised or lowered text
    unseen: bytes = b""  # the word that hides its text or marks it as deleted
    verbatim: bool = False
    label: bool = False  # whether it is a list item's number or bullet
    ending: bytes = b""  # what is written before its closing brace


def read(data: bytes, out: Extraction) -> None:
    write_office(_spelt_out(data, out), "rtf", out)


def _spelt_out(data: bytes, out: Extraction) -> bytes:
    """The file with plain text for what anydoc passes over: scripts, comments, headers and footers."""
    body: list[bytes] = []
    margins: list[list[bytes]] = []
    stack, position = [_Group(body)], 0
    labelled = rb"\listtext" in data or rb"\pntext" in data
    headings = dict(_HEADING_STYLE.findall(data))
    while token := _TOKEN.search(data, position):
        position, word, group = token.end(), token["word"], stack[-1]
        if token[0] == b"{":
            stack.append(replace(group, ending=b""))
            group.sink.append(b"{")
        elif token[0] == b"}":
            if len(stack) <= 2:  # the file's last brace, or a stray one with more text after it
                continue
            stack.pop()
            group.sink.append(group.ending)
            if group.label and not stack[-1].label:
                stack[-1].sink.append(_label(group.sink))
            stack[-1].sink.append(b"}")
        elif word == b"bin":
            position += max(int(token["number"] or 0), 0)
            group.sink.append(data[token.start() : position])
        elif group.verbatim:
            group.sink.append(token[0])
        elif word and _MARGIN.fullmatch(word):
            margins.append([rb"\pard\plain %s: " % word[:6].capitalize()])
            stack[-1] = _Group(margins[-1])
        elif word in (b"listtext", b"pntext"):  # an item's number as the program showed it, which anydoc would recount
            stack[-1] = _Group([], label=True)
        elif word == b"pn" and labelled:
            stack[-1] = _Group([], verbatim=True)
        elif word == b"s" and token["number"] in headings:  # anydoc knows a heading by its outline level alone
            group.sink.append(rb"%s\outlinelevel%d " % (token[0], int(headings[token["number"]]) - 1))
        elif word == b"field" and (box := _TICK_BOX.match(data, position, position + _FIELD_BYTES)):
            group.sink[-1:] = [_tick_box(box[0], out), b"{", token[0]]
        elif word == b"pict" and (alt := _ALT_TEXT.match(data, position, position + _FIELD_BYTES)):
            group.sink[-1:] = [b"{ [Picture: %s] }" % alt[1], b"{", token[0]]
            stack[-1] = replace(group, verbatim=True)
        elif word == b"ls" and labelled:
            continue
        elif word == b"annotation":
            if group.sink[-1] == rb"\*":
                group.sink.pop()
            group.sink.append(b" [Comment: ")
            stack[-1] = _Group(group.sink, ending=b"]")
        elif (changed := _changed(group, word, token["number"] != b"0")) != group:
            stack[-1] = changed
            group.sink.append(token[0])
        else:
            _copy(token, stack, out)
    texts = dict.fromkeys(b"".join(margin) for margin in margins if _has_text(margin[1:]))
    return b"".join([*body, rb"\par ", *(b"{%s\\par}" % text for text in texts), b"}" * (len(stack) - 1)])


def _changed(group: _Group, word: bytes | None, on: bool) -> _Group:
    """The state after a control word."""
    if word in (b"super", b"sub", b"up", b"dn"):
        return replace(group, script=(marks.RAISED if word in (b"super", b"up") else marks.LOWERED) if on else "")
    if word == b"nosupersub":
        return replace(group, script="")
    if word in (b"v", b"deleted"):
        return replace(group, unseen=word if on else b"")
    if word in (b"plain", b"footnote"):
        return replace(group, script="", unseen=b"")
    return replace(group, verbatim=True) if word in _DEFINITIONS else group


def _copy(token: re.Match[bytes], stack: list[_Group], out: Extraction) -> None:
    group, word = stack[-1], token["word"]
    is_text = token["text"] and token["text"].strip(b"\r\n")
    if word in (b"object", b"do"):
        out.warn("An embedded object or drawing was not read")
    if word in (b"par", b"pard") and any(each.ending for each in stack):  # a comment stays in its paragraph
        group.sink.append(b" ")
    elif is_text and group.unseen:
        if group.unseen == b"v":
            out.warn("Hidden text was left out")
    elif is_text and group.script:
        group.sink.append(_escaped(group.script) + token[0] + _escaped(_ENDS[group.script]))
    else:
        group.sink.append(token[0])


def _tick_box(field: bytes, out: Extraction) -> bytes:
    """A form's tick box. A result of 25 stands for its default."""
    result, default = (re.search(rb"\\%s(\d+)" % word, field) for word in (b"ffres", b"ffdefres"))
    state = result if result and result[1] != b"25" else default
    if not state:
        out.warn("The file does not say whether a tick box is ticked")
        return b" "
    return marks.tick_box(state[1] == b"1").encode() + b" "


def _label(tokens: list[bytes]) -> bytes:
    text = b"".join(token for token in tokens if re.fullmatch(_TEXT, token)).strip()
    if not text:
        return b""
    return (text if re.search(rb"[0-9]|[a-zA-Z][.)]", re.sub(rb"\\'..|\\u-?\d+", b"", text)) else b"-") + b" "


def _has_text(tokens: list[bytes]) -> bool:
    return any(re.fullmatch(_TEXT, token) and token.strip() for token in tokens)


def _escaped(mark: str) -> bytes:
    return rb"{\uc1\u%d?}" % (ord(mark) - 65536)
