"""The text that a browser shows for an element of a page. Only its own `style` is read, and no style sheet."""

import re
from collections.abc import Iterator

from lxml.etree import _Element as Element
from lxml.html.defs import block_tags

from cellmech.tables.readers.runs import Run, Style, join_runs

# lxml's list is that of HTML 4, and counts edits as blocks.
_NEWER_BLOCKS = {"article", "aside", "details", "figcaption", "figure", "footer", "header", "section", "summary"}
_LINE_BREAKING = (block_tags - {"del", "ins", "td", "th"}) | _NEWER_BLOCKS | {"br", "option"}
_NEVER_SHOWN = {"script", "style", "template", "annotation"}
_HIDING_STYLE = re.compile(r"display\s*:\s*none", re.IGNORECASE)
_INVISIBLE_STYLE = re.compile(r"visibility\s*:\s*hidden", re.IGNORECASE)
_BLOCK_STYLE = re.compile(r"display\s*:\s*block", re.IGNORECASE)
_STYLE_WORD = re.compile(r"(?:vertical-align|text-decoration[-a-z]*)\s*:\s*(super|sub|line-through)", re.IGNORECASE)
_SOURCE_SPACE = re.compile(r"[ \t\n\r\f]+")
# By tag, by the word in a `style`, or by the MathML element whose second child it is.
_STYLES: dict[str, Style] = {
    **dict.fromkeys(("sup", "super", "second in msup"), "raised"),
    **dict.fromkeys(("sub", "second in msub"), "lowered"),
    **dict.fromkeys(("s", "del", "strike", "line-through"), "struck"),
}


def is_hidden(element: Element) -> bool:
    hidden_by_style = _HIDING_STYLE.search(element.get("style", "")) is not None
    is_sort_key = "sortkey" in element.get("class", "").split()  # Wikipedia's style sheet hides these.
    return element.tag in _NEVER_SHOWN or "hidden" in element.attrib or hidden_by_style or is_sort_key


def visible_text(element: Element) -> str:
    """Returns the text that a browser shows: tags break lines, and spacing in the source does not."""
    lines = (_SOURCE_SPACE.sub(" ", line).strip() for line in join_runs(_runs(element)).split("\n"))
    return "\n".join(filter(None, lines))


def _runs(element: Element) -> Iterator[Run]:
    edge = ""
    if element.tag in _LINE_BREAKING or _BLOCK_STYLE.search(element.get("style", "")):
        edge = "\n"
    elif element.tag in ("td", "th"):
        edge = " "
    yield Run(edge + (element.text or "").replace("\n", " "))
    for position, child in enumerate(element):
        if element.tag == "mfrac" and position == 1:
            yield Run("/")
        # Invisible digits are a common way to line numbers up.
        if not is_hidden(child) and not _INVISIBLE_STYLE.search(child.get("style", "")):
            style = _style(child, position)
            yield from _runs(child) if style == "plain" else [Run(join_runs(_runs(child)), style)]
        yield Run((child.tail or "").replace("\n", " "))
    yield Run(edge)


def _style(element: Element, position: int) -> Style:
    if word := _STYLE_WORD.search(element.get("style", "")):
        return _STYLES[word[1].lower()]
    by_parent = _STYLES.get(f"second in {element.getparent().tag}") if position == 1 else None
    return by_parent or _STYLES.get(element.tag, "plain")
