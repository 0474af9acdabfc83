"""The text that a browser shows for an element of a page."""

import re
from collections.abc import Iterator

from lxml.etree import _Element as Element
from lxml.html.defs import block_tags

from cellmech.tables.readers.runs import Run, Style, join_runs
from cellmech.tables.readers.web_styles import declarations

# lxml's list is that of HTML 4, and counts edits as blocks.
_NEWER_BLOCKS = {"article", "aside", "details", "figcaption", "figure", "footer", "header", "section", "summary"}
_LINE_BREAKING = (block_tags - {"del", "ins", "td", "th"}) | _NEWER_BLOCKS | {"br", "option"}
_NEVER_SHOWN = {"script", "style", "template", "annotation", "title", "desc"}
_NO_SIZE = re.compile(r"0[a-z%]*")
_OFFSET = re.compile(r"(-?)[0.]*[1-9]")
_SOURCE_SPACE = re.compile(r"[ \t\n\r\f]+")
# By tag, by the word in a `style`, or by the MathML element and the place in it.
_STYLES: dict[str, Style] = {
    **dict.fromkeys(("sup", "super", "msup 1", "msubsup 2"), "raised"),
    **dict.fromkeys(("sub", "msub 1", "msubsup 1"), "lowered"),
    **dict.fromkeys(("s", "del", "strike", "line-through"), "struck"),
}


def is_hidden(element: Element) -> bool:
    hidden_by_style = declarations(element.get("style", "")).get("display") == "none"
    is_sort_key = "sortkey" in element.get("class", "").split()  # Wikipedia's style sheet hides these.
    return element.tag in _NEVER_SHOWN or "hidden" in element.attrib or hidden_by_style or is_sort_key


def visible_text(element: Element) -> str:
    """Returns the text that a browser shows: tags break lines, and spacing in the source does not."""
    lines = (_SOURCE_SPACE.sub(" ", line).strip() for line in join_runs(_runs(element)).split("\n"))
    return "\n".join(filter(None, lines))


def _runs(element: Element) -> Iterator[Run]:
    edge = ""
    if element.tag in _LINE_BREAKING or declarations(element.get("style", "")).get("display") == "block":
        edge = "\n"
    elif element.tag in ("td", "th", "mfrac"):
        edge = " "
    opening, closing = ("√(", ")") if element.tag == "msqrt" else ("", "")
    yield Run(edge + element.get("sign-before", opening) + (element.text or "").replace("\n", " "))
    for position, child in enumerate(element):
        if element.tag == "mfrac" and position == 1:
            yield Run("/")
        if not is_hidden(child) and not _is_invisible(child):
            style, is_nudge = _style(child, position)
            yield from _runs(child) if style == "plain" else [Run(join_runs(_runs(child)), style, is_nudge)]
        yield Run((child.tail or "").replace("\n", " "))
    yield Run(element.get("sign-after", closing) + edge)


def _is_invisible(element: Element) -> bool:
    """Finds the unseen digits that line numbers up. A size of 0 on a wrapper only closes the gaps inside it."""
    style = declarations(element.get("style", ""))
    has_no_size = len(element) == 0 and _NO_SIZE.fullmatch(style.get("font-size", "")) is not None
    return style.get("visibility") == "hidden" or has_no_size


def _style(element: Element, position: int) -> tuple[Style, bool]:
    """Gives an element's style, and whether it is only moved up or down, as pages also do to line things up."""
    style = declarations(element.get("style", ""))
    words = [word for value in style.values() for word in value.split()]
    for sign in (*words, f"{element.getparent().tag} {position}", element.tag):
        if sign in _STYLES:
            return _STYLES[sign], False
    if element.tag in block_tags:
        return "plain", False
    if style.get("vertical-align") in ("top", "text-top") and "font-size" in style:
        return "raised", True
    for name in ("vertical-align", "top", "bottom") if style.get("position") == "relative" else ("vertical-align",):
        if offset := _OFFSET.match(style.get(name, "")):
            return "raised" if bool(offset[1]) == (name == "top") else "lowered", True
    return "plain", False
