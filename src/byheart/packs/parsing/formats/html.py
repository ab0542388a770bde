"""Web pages, as the Markdown of what a browser shows.

lexbor parses a page as browsers do, and html-to-markdown writes its headings, paragraphs, lists and code. In
between, what is hidden is removed, and what Markdown would blur is put into words.
"""

import base64
import re
from collections.abc import Callable
from contextlib import suppress

import html_to_markdown
from selectolax.lexbor import LexborHTMLParser, LexborNode

from byheart.packs.parsing import marks
from byheart.packs.parsing.css import styled_nodes
from byheart.packs.parsing.encoding import decode
from byheart.packs.parsing.extraction import Extraction, FormatError
from byheart.packs.parsing.ocr import UNREAD_PICTURE, picture_text
from byheart.packs.parsing.tables import grid_of, nested_table_text, table_text

Linked = Callable[[str], bytes]  # gives the content behind a relative link, or nothing

_UNSEEN = (
    "script, style, template, noscript, datalist, dialog:not([open]), [hidden]:not([hidden=until-found]), "
    "input[type=hidden i], input[type=password i], annotation-xml, rp, "
    "nav:not([epub\\:type]), [role=navigation], [role=search], [role=menu], [role=menubar], "
    ":is(div, ul, ol, header):is(.nav, .navbar, .navigation, .breadcrumb, .breadcrumbs, #nav, #navbar, #navigation)"
    ":not(:has(p, main, h1, table))"
)
_BANNERS = "header, footer, [role=banner], #menu, .menu, #sidebar, .sidebar"  # which may hold text, too
_MARKED = {
    "raised": ("sup", marks.RAISED, marks.RAISED_END),
    "lowered": ("sub", marks.LOWERED, marks.LOWERED_END),
    "struck": ("s, strike, del", marks.STRUCK, marks.STRUCK_END),
}
_EMPHASIS = "b, strong, i, em, u, ins, mark, cite, dfn, var, small, abbr, font, span, sup, sub, s, strike, del"
_LIST_STYLES = {"a": "lower_alpha", "A": "upper_alpha", "i": "lower_roman", "I": "upper_roman"}
_MATH = {"msup": "{}^({})", "msub": "{}_({})", "msubsup": "{}_({})^({})", "mfrac": "({})/({})", "mroot": "root({}, {})"}
_MATH |= {"mover": "{}^({})", "munder": "{}_({})", "munderover": "{}_({})^({})"}
_OPTIONS = html_to_markdown.ConversionOptions(
    extract_metadata=False,
    bullets="-",
    preprocessing=html_to_markdown.PreprocessingOptions(enabled=False, remove_navigation=False, remove_forms=False),
)
_SELF_CLOSED = re.compile(r"""<(a|div|span|p|title|script|style|td|th|iframe|textarea)(\s[^<>]*["'\s]|\s)?/>""")
_SLOT = "\ufdd7"  # around the number of a finished text that Markdown must not touch
_NUMBERED = "\ufdd8"  # before an item's own number, which takes the place of Markdown's


def read(data: bytes, out: Extraction) -> None:
    out.begin("heading")
    out.paragraph(html_text(decode(data, out, markup=True), out))


def html_text(html: str, out: Extraction, linked: Linked = lambda link: b"") -> str:
    """The visible text of a page or a piece of one."""
    # In XHTML any element may close itself, which HTML would take for its start.
    html = re.sub(_SELF_CLOSED, r"<\1\2></\1>", html)
    page = LexborHTMLParser(html)
    if not page.body:
        out.warn("The frames of a page were not read")
        return ""
    title = marks.one_line(node.text()) if (node := page.css_first("head > title")) else ""
    _apply_styles(page, linked)
    _describe_media(page.body, out, linked)
    _spell_out_forms(page.body)
    _spell_out_inlines(page.body)
    text = _markdown(page.body, in_cell=False)
    return text if title in text else f"{title}\n\n{text}"


def _apply_styles(page: LexborHTMLParser, linked: Linked) -> None:
    """Remove what is not shown, and mark what is raised, lowered or struck out."""
    sheets = [linked(_get(link, "href")).decode(errors="replace") for link in page.css("link[rel=stylesheet]")]
    sheets += [style.text() for style in page.css("style:not([media=print])")]
    styled = list(styled_nodes(page, "\n".join(sheets)))
    for effect, (tags, start, end) in _MARKED.items():
        nodes = [*page.css(tags), *(node for node, effects in styled if effect in effects)]
        for node in {node.mem_id: node for node in nodes}.values():
            for text in list(filter(_has_words, node.traverse(include_text=True))):
                if start not in text.text():
                    text.replace_with(start + re.sub(r"\s+", " ", text.text()) + end)
    hidden = [node for node, effects in styled if "hidden" in effects or ("tiny" in effects and not list(node.iter()))]
    for node in [*hidden, *page.css(_UNSEEN), *filter(_is_menu, page.css(_BANNERS))]:
        node.decompose(recursive=False)


def _is_menu(node: LexborNode) -> bool:
    """Whether an element has several links, and hardly any other text."""
    links = [link.text(strip=True) for link in node.css("a[href]")]
    return len(links) > 1 and sum(map(len, links)) > 0.8 * len(node.text(strip=True)) and not node.css_first("h1")


def _describe_media(body: LexborNode, out: Extraction, linked: Linked) -> None:
    for node in body.css("img, svg, canvas, iframe, object, embed, video, audio"):
        words = ""
        if node.tag == "svg":
            description = " ".join(part.text() for part in node.css("title, desc, text"))
            if node.css_first("text, image"):
                out.warn("Of a drawing or chart, only the labels were read")
        elif node.tag == "img":
            description, source = _get(node, "alt") or _get(node, "title"), _get(node, "src")
            if data := _embedded(source) or linked(source):
                words = picture_text(data, out)
            elif not description and not source.startswith("cid:") and "alt" not in node.attributes:
                out.warn(UNREAD_PICTURE)
        else:
            description = _get(node, "title") or _get(node, "aria-label")
            out.warn("An embedded page, chart or recording was not read")
        node.replace_with(marks.picture(description) + (f" {words} " if words else " "))


def _embedded(source: str) -> bytes:
    if source.startswith("data:"):
        with suppress(ValueError):
            return base64.b64decode(source.partition(",")[2])
    return b""


def _spell_out_forms(body: LexborNode) -> None:
    for node in body.css("input, select, textarea"):
        if _get(node, "type").lower() in ("checkbox", "radio"):
            value = marks.tick_box("checked" in node.attributes)
        elif node.tag == "select":
            value = ", ".join(option.text() for option in node.css("option[selected]") or node.css("option")[:1])
        else:
            value = _get(node, "value") or node.text()
        node.replace_with(f" {value} ")


def _spell_out_inlines(body: LexborNode) -> None:
    for node in body.css("math"):
        tex = node.css_first("annotation[encoding*=tex]")
        node.replace_with(f"${_get(node, 'alttext') or (tex.text() if tex else _formula(node))}$")
    for node in body.css("a"):
        text, target = marks.one_line(node.text()), _get(node, "href")
        if text and marks.link(text, target) != text and not node.css_first("p, div, h1, h2, h3, h4, li, table"):
            node.insert_before("[")
            node.insert_after(f"]({target.strip()})")
        elif marks.link(text, target) != text:
            node.insert_after(f" {target.strip()} " if text else "")
    for node in body.css("ol"):
        _number_items(node)
    verbatim = {
        each.mem_id for node in body.css("pre, [style*=white-space]") for each in node.traverse(include_text=True)
    }
    for node in [
        each for each in body.traverse(include_text=True) if each.is_text_node and each.mem_id not in verbatim
    ]:
        if "\n" in node.text():  # a browser shows a line's end in the source as a space
            node.replace_with(re.sub(r"[ \t\r\n]+", " ", node.text()))
    body.unwrap_tags(["a", *_EMPHASIS.split(", ")], delete_empty=True)


def _formula(node: LexborNode) -> str:
    parts = [_formula(part) for part in node.iter() if part.is_element_node and part.tag != "annotation"]
    pattern = _MATH.get(node.tag or "", "")
    if pattern and pattern.count("{}") == len(parts):
        return pattern.format(*parts)
    if node.tag == "msqrt":
        return f"sqrt({''.join(parts)})"
    separator = {"mtable": "; ", "mtr": ", "}.get(node.tag or "", "")
    return separator.join(parts) if parts else node.text().strip()


def _number_items(node: LexborNode) -> None:
    """Write each item's number before it, as Markdown has neither letters nor jumps."""
    items = [item for item in node.iter() if item.tag == "li"]
    step, style = -1 if "reversed" in node.attributes else 1, _LIST_STYLES.get(_get(node, "type"), "decimal")
    number = _number(node, "start", len(items) if step < 0 else 1)
    for item in items:
        number = _number(item, "value", number)
        if text := next((each for each in item.traverse(include_text=True) if _has_words(each)), None):
            text.insert_before(f"{_NUMBERED}{marks.list_number(number, style)}. ")
        number += step


def _markdown(node: LexborNode, *, in_cell: bool) -> str:
    tables = []
    for table in [table for table in node.css("table") if _is_outermost(table, node)]:
        tables.append(_table(table, in_cell))
        table.replace_with(f"{_SLOT}{len(tables) - 1}{_SLOT}")
    if not tables and not list(node.iter()):
        return marks.one_line(node.text())
    result = html_to_markdown.convert(f"<div>{node.inner_html}</div>", _OPTIONS)
    if any(warning.kind == html_to_markdown.WarningKind.DEPTH_LIMIT_EXCEEDED for warning in result.warnings):
        raise FormatError("its elements are nested too deeply. Save it from a browser as PDF.")
    text = result.content or ""
    text = re.sub(rf"(?m)^([ >]*)(?:- |\d+\. )(?={_NUMBERED})", r"\1", text).replace(_NUMBERED, "")
    text = re.sub(rf"{_SLOT}(\d+){_SLOT} ?", lambda slot: f"\n\n{tables[int(slot[1])]}\n\n", text)
    return re.sub(r"(?m)^#+ ", "", text) if in_cell else re.sub(r"\n{3,}", "\n\n", text).strip("\n")


def _is_outermost(table: LexborNode, within: LexborNode) -> bool:
    node = table.parent
    while node and node.mem_id != within.mem_id:
        if node.tag == "table":
            return False
        node = node.parent
    return True


def _table(table: LexborNode, in_cell: bool) -> str:
    caption = " ".join(_markdown(part, in_cell=True) for part in table.iter() if part.tag == "caption")
    groups = sorted(table.iter(), key=lambda group: {"thead": 0, "tfoot": 2}.get(group.tag or "", 1))
    rows = [
        (len(group_rows) - number, [cell for cell in row.iter() if cell.tag in ("td", "th")])
        for group_rows in ([row for row in group.iter() if row.tag == "tr"] for group in groups)
        for number, row in enumerate(group_rows)
    ]
    if not in_cell and _is_layout(table, [cells for _, cells in rows]):
        return "\n\n".join([caption, *(_markdown(cell, in_cell=False) for _, cells in rows for cell in cells)])
    # A cell spans no further than the rows that are left in its group, and a span of 0 takes all those.
    grid = grid_of(
        [
            [
                (
                    _markdown(cell, in_cell=True),
                    min(max(_number(cell, "rowspan", 1), 0) or left, left),
                    min(max(_number(cell, "colspan", 1), 1), 1000),
                )
                for cell in cells
            ]
            for left, cells in rows
        ]
    )
    return f"{caption}\n{nested_table_text(grid) if in_cell else table_text(grid)}"


def _is_layout(table: LexborNode, rows: list[list[LexborNode]]) -> bool:
    """Whether a table only arranges the page, as in most mail, and holds no data of its own."""
    if all(len(cells) < 2 for cells in rows):
        return True
    if any(cell.tag == "th" for cells in rows for cell in cells):
        return False
    holds_table = any(cell.css_first("table") for cells in rows for cell in cells)
    return bool(table.css_first("h1, h2")) or (
        holds_table and (len(rows) == 1 or _get(table, "role") == "presentation")
    )


def _has_words(node: LexborNode) -> bool:
    return node.is_text_node and bool(node.text().strip())


def _get(node: LexborNode, attribute: str) -> str:
    return node.attributes.get(attribute) or ""


def _number(node: LexborNode, attribute: str, default: int) -> int:
    found = re.match(r"\s*(-?\d{1,9})", _get(node, attribute))
    return int(found[1]) if found else default
