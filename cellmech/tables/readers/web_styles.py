"""The few style properties that change how a cell's text reads, from a page's own <style> and `style` attributes."""

import re
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache

import cssselect2
import tinycss2
from lxml.etree import _Element as Element
from tinycss2.ast import Node

from cellmech.tables.readers.limits import MAX_MARKUP, MAX_NESTING, check_limit

# Classes whose rules usually lie in another file, which is not fetched: common names, Wikipedia's and KaTeX's.
_USUAL_RULES = """
    .sup, .super, .superscript, .frac .num { vertical-align: super }
    .subscript, .frac .den { vertical-align: sub }
    .katex-html { display: none }
"""
_PROPERTY = re.compile(
    r"display|visibility|vertical-align|position|top|bottom|content|font-(size|variant-position)|text-decoration(-line)?"
)
_LAYOUT = ("thead", "tbody", "tfoot", "tr", "td", "th", "caption", "form")
_UNCONDITIONAL = re.compile(r"layer\b.*|media\s+(screen|all)\s*")
_SIGN = re.compile(r'"([-−–+()]?)"')


@lru_cache(maxsize=1024)
def declarations(style: str) -> dict[str, str]:
    """Reads the text of a `style`. The last value of a property holds."""
    return {
        part.lower_name: tinycss2.serialize(part.value).strip().lower()
        for part in tinycss2.parse_blocks_contents(style, skip_comments=True)
        if part.type == "declaration" and _PROPERTY.fullmatch(part.lower_name)
    }


def apply_style_sheets(table: Element) -> None:
    """Writes the page's rules into the `style` of what lies inside a table's cells.

    Whole rows and cells are left alone, since pages hide those for narrow screens, or until a click.
    """
    matcher, uses = _matcher(table), 0
    page = cssselect2.ElementWrapper.from_html_root(table.getroottree().getroot())
    wrapped_table = next(one for one in page.iter_subtree() if one.etree_element is table)
    for wrapped in wrapped_table.iter_subtree():
        element, matches = wrapped.etree_element, matcher.match(wrapped)
        uses += len(matches)
        check_limit(uses, MAX_MARKUP, "uses of style rules")
        # The matches come from the weakest to the strongest, and the element's own style outranks them all.
        from_sheets = ""
        for _, _, side, style in matches:
            if side is None:
                from_sheets += "".join(f"{name}:{value};" for name, value in style.items() if value.isprintable())
            elif side in ("before", "after") and (sign := _SIGN.fullmatch(style.get("content", ""))):
                # Any other text that a rule adds is decoration.
                element.set(f"sign-{side}", sign[1])
        if from_sheets and element is not table and element.tag not in _LAYOUT:
            element.set("style", from_sheets + element.get("style", ""))


def _matcher(table: Element) -> cssselect2.Matcher:
    matcher = cssselect2.Matcher()
    for sheet in (_USUAL_RULES, *table.xpath("//style[not(@media='print')]/text()")):
        for selectors, style in _rules(tinycss2.parse_stylesheet(sheet)):
            # A browser too drops a rule whose selector it does not know.
            with suppress(cssselect2.SelectorError):
                for selector in cssselect2.compile_selector_list(selectors):
                    matcher.add_selector(selector, style)
    return matcher


def _rules(nodes: list[Node], conditional: bool = False, depth: int = 0) -> Iterator[tuple[list[Node], dict[str, str]]]:
    """Lists each rule's selectors and properties. One under a condition, such as a screen's width, can only unhide."""
    for node in nodes:
        if node.type == "qualified-rule":
            style = declarations(tinycss2.serialize(node.content))
            if conditional:
                style = {"display": "inline"} if style.get("display", "none") != "none" else {}
            if style:
                yield node.prelude, style
        elif node.type == "at-rule" and node.content and depth < MAX_NESTING:
            always = _UNCONDITIONAL.fullmatch(node.lower_at_keyword + tinycss2.serialize(node.prelude))
            yield from _rules(tinycss2.parse_rule_list(node.content), conditional or not always, depth + 1)
