"""The few things in a page's CSS that change what it says: what is hidden, raised, lowered or struck out."""

import re
from collections.abc import Iterator
from contextlib import suppress

from selectolax.lexbor import LexborHTMLParser, LexborNode, SelectolaxError

# Each effect, with the property that decides it and the values that turn it on.
_EFFECTS = [
    ("hidden", "display", r"none"),
    ("hidden", "visibility", r"hidden|collapse"),
    ("hidden", "opacity", r"0(\.0*)?"),
    ("hidden", "left", r"-\d{4,}px"),
    ("hidden", "text-indent", r"-\d{4,}px"),
    ("tiny", "font-size", r"0(px|pt|em)?"),
    ("raised", "vertical-align", r"super|\+?[\d.]*[1-9][\d.]*(%|em|pt|px)"),
    ("raised", "top", r"-[\d.]+(em|pt)"),
    ("lowered", "vertical-align", r"sub"),
    ("struck", "text-decoration", r".*line-through.*"),
    ("struck", "text-decoration-line", r".*line-through.*"),
]
_PROPERTIES = {name for _, name, _ in _EFFECTS}
_MAX_RULES = 5000


def styled_nodes(page: LexborHTMLParser, stylesheet: str) -> Iterator[tuple[LexborNode, set[str]]]:
    """Each element of the body that its styles give an effect, with those effects."""
    nodes: dict[int, tuple[LexborNode, dict[str, str]]] = {}
    for selector, declared in sorted(_rules(stylesheet), key=lambda rule: _specificity(rule[0]))[-_MAX_RULES:]:
        with suppress(SelectolaxError):  # a browser passes over what it does not know, too
            for node in page.css(selector):
                nodes.setdefault(node.mem_id, (node, {}))[1].update(declared)
    for node in page.css("[style]"):
        nodes.setdefault(node.mem_id, (node, {}))[1].update(_declarations(node.attributes["style"] or ""))
    for node, style in nodes.values():
        effects = {effect for effect, name, values in _EFFECTS if name in style and re.fullmatch(values, style[name])}
        if effects and node.tag not in ("html", "body"):  # a page that hides itself is shown by its script
            yield node, effects


def _rules(stylesheet: str) -> Iterator[tuple[str, dict[str, str]]]:
    """The rules that always hold, and so none inside of @media."""
    depth, selectors = 0, ""
    for text, brace in re.findall(r"([^{}]*+)([{}]|$)", re.sub(r"/\*.*?(\*/|\Z)|<!--|-->", "", stylesheet, flags=re.S)):
        if brace == "{":
            depth, selectors = depth + 1, text.rpartition(";")[2].strip()
        elif brace:
            if depth == 1 and not selectors.startswith("@") and (declared := _declarations(text)):
                for selector in re.split(r",(?![^()]{0,200}\))", selectors):
                    yield selector.strip(), declared
            depth = max(depth - 1, 0)


def _declarations(text: str) -> dict[str, str]:
    pairs = (each.lower().replace("!important", "").partition(":") for each in text.split(";"))
    return {name.strip(): value.strip() for name, _, value in pairs if name.strip() in _PROPERTIES}


def _specificity(selector: str) -> tuple[int, int]:
    return selector.count("#"), sum(map(selector.count, ".[:"))
