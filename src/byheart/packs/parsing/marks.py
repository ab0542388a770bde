"""How raised, lowered and struck-out text, comments, links, tick boxes and list numbers are written as plain text.

A reader wraps each run of text as it finds it. `resolve` spells the marks out once the runs beside them are known.
"""

import re

# Unicode keeps these code points for a program's own use, so no document has them.
RAISED, RAISED_END, LOWERED, LOWERED_END, STRUCK, STRUCK_END = "\ufdd0\ufdd1\ufdd2\ufdd3\ufdd4\ufdd5"

_ANY_MARK = re.compile("[\ufdd0-\ufdd5]")
_SEAM = re.compile(f"{RAISED_END}{RAISED}|{LOWERED_END}{LOWERED}|{STRUCK_END}( ?){STRUCK}")
_SCRIPT = re.compile(f"([{RAISED}{LOWERED}])( *)([^\ufdd0-\ufdd3\n]*?)( *)[{RAISED_END}{LOWERED_END}]")
_STRUCK = re.compile(f"{STRUCK}([^{STRUCK}{STRUCK_END}]*){STRUCK_END}")
_HARMLESS = re.compile(r"st|nd|rd|th|er|re|ère|ème|\[.*\]|[^\w+−-]*")
_SIMPLE = re.compile(r"[-+−]?\w+[-+]?|[-+−]|\([^()]*\)")
_PLAIN = str.maketrans({"☒": "[x]", "☑": "[x]", "☐": "[ ]", "\xad": "", "\u200b": ""})


def raised(text: str) -> str:
    return RAISED + text + RAISED_END


def lowered(text: str) -> str:
    return LOWERED + text + LOWERED_END


def struck(text: str) -> str:
    return STRUCK + text + STRUCK_END


def tick_box(ticked: bool) -> str:
    return "[x]" if ticked else "[ ]"


def comment(text: str, author: str = "") -> str:
    by = f" by {one_line(author)}" if author.strip() else ""
    return f" [Comment{by}: {one_line(text)}]" if text.strip() else ""


def picture(description: str) -> str:
    return f" [Picture: {one_line(description)}] " if description.strip() else ""


def link(text: str, target: str) -> str:
    """A link in Markdown, or its text alone if the target would tell a reader nothing more."""
    target, label = target.strip(), text.strip()
    if not target or target.lower().startswith(("#", "javascript:", "data:")):
        return text
    if label and target.rstrip("/") in (label.rstrip("/"), f"mailto:{label}"):
        return text
    return text.replace(label, f"[{label}]({target})", 1) if label else f" {target} "


def list_number(number: int, style: str) -> str:
    """An item's number in a style such as "decimal", "lower_alpha" or "upper_roman"."""
    text = str(number)
    if style.endswith("alpha") and 0 < number < 1000:
        text = chr(ord("a") + (number - 1) % 26) * ((number + 25) // 26)
    elif style.endswith("roman") and 0 < number < 4000:
        text = ""
        values = (1000, 900, 500, 400, 100, 90, 50, 40, 10, 9, 5, 4, 1)
        numerals = ("m", "cm", "d", "cd", "c", "xc", "l", "xl", "x", "ix", "v", "iv", "i")
        for value, letters in zip(values, numerals, strict=True):
            count, number = divmod(number, value)
            text += letters * count
    return text.upper() if style.startswith("upper") else text


def one_line(text: str) -> str:
    return " ".join(text.split())


def resolve(text: str) -> str:
    """Spell out the marks in `text`, so that none of them can fuse with a number."""
    text = text.translate(_PLAIN)
    if not _ANY_MARK.search(text):
        return text
    text = re.sub(f"([{STRUCK}{STRUCK_END}])\\1+", r"\1", text)  # marked by its reader and by a library
    text = _SEAM.sub(lambda seam: seam[1] or "", text)
    text = _STRUCK.sub(_struck_out, _SCRIPT.sub(_script, text))
    return _ANY_MARK.sub(" ", text)  # a mark with no partner still keeps its neighbours apart


def _script(match: re.Match[str]) -> str:
    mark, space_before, text, space_after = match.groups()
    before = match.string[match.start() - 1 : match.start()]
    after = space_after or match.string[match.end() : match.end() + 1]
    if mark == RAISED:
        harmless = bool(_HARMLESS.fullmatch(text))  # 1st, [4], *
    else:
        harmless = not text or (before.isalpha() and not after.isdigit())  # CO2
    if not harmless:
        sign = "^" if mark == RAISED else "_"
        text = f"{sign}{text}" if _SIMPLE.fullmatch(text) and not after.isalnum() else f"{sign}({text})"
    return space_before + text + space_after


def _struck_out(match: re.Match[str]) -> str:
    text = "\n".join(f"~~{line.strip()}~~" if line.strip() else line for line in match[1].split("\n"))
    before = match.string[match.start() - 1 : match.start()]
    after = match.string[match.end() : match.end() + 1]
    if before.isalnum() or (before.strip() and match[1].startswith(" ")):
        text = " " + text
    if after.isalnum() or (after.strip() and match[1].endswith(" ")):
        text += " "
    return text
