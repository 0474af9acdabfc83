"""The few style properties that change how a cell's text reads, from a page's own <style> and `style` attributes."""

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache

from lxml.etree import _Element as Element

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
_UNCONDITIONAL = re.compile(r"\s*@(layer[^{]*|media\s+(screen|all)\s*)")
_COMMENT = re.compile(r"/\*.*?(?:\*/|\Z)|<!--|-->", re.DOTALL)
_ESCAPE = re.compile(r"\\0*([0-9a-f]{1,4}) ?")
_SELECTOR = re.compile(r"(?P<path>[-\w.#> ]{1,200}?)(?:::?(?P<side>before|after))?", re.ASCII)
_STEP = re.compile(r"([a-zA-Z]\w*)?((?:[.#][-\w]+)*)")
_SIGN = re.compile(r"""["']([-−–+()]?)["']""")


@lru_cache(maxsize=1024)
def declarations(style: str) -> dict[str, str]:
    """Reads the text of a `style`. The last value of a property holds."""
    pairs = (part.partition(":") for part in style.lower().replace("!important", "").split(";"))
    return {name.strip(): value.strip() for name, _, value in pairs if _PROPERTY.fullmatch(name.strip())}


def apply_style_sheets(table: Element) -> None:
    """Writes the page's rules into the `style` of what lies inside a table's cells.

    Whole rows and cells are left alone, since pages hide those for narrow screens, or until a click.
    """
    rules: dict[str, dict[str, str]] = {}
    for sheet in (_USUAL_RULES, *table.xpath("//style[not(@media='print')]/text()")):
        for selector, style in _rules(sheet):
            rules[selector] = rules.pop(selector, {}) | style
    named, tested = _by_name(table), 0
    # Each rule is written before those that outrank it, and so before the element's own.
    for selector in sorted(rules, key=_rank)[::-1]:
        found, style = _SELECTOR.fullmatch(selector), rules[selector]
        if not found or not (path := _xpath(found["path"])):
            continue
        elements = named.get(re.split("(?=[.#])| ", found["path"])[-1].lower(), [])
        tested += len(elements)
        check_limit(tested, MAX_MARKUP, "uses of style rules")
        if side := found["side"]:
            # Any other text that a rule adds is decoration.
            sign = _SIGN.fullmatch(_ESCAPE.sub(lambda code: chr(int(code[1], 16)), style.get("content", "")))
            for element in elements:
                if sign and element.xpath(path):
                    element.set(f"sign-{side}", element.get(f"sign-{side}", sign[1]))
            continue
        text = "".join(f"{name}:{value};" for name, value in style.items() if value.isprintable())
        for element in elements:
            if element.tag not in _LAYOUT and element.xpath(path):
                element.set("style", text + element.get("style", ""))


def _by_name(table: Element) -> dict[str, list[Element]]:
    """Lists a table's elements under their tag, id and classes, so that a rule is tried only where it may hold."""
    named = defaultdict(list)
    for element in table.iterdescendants():
        for name in (element.tag, f"#{element.get('id')}", *(f".{word}" for word in element.get("class", "").split())):
            named[name.lower()].append(element)
    return named


def _rank(selector: str) -> tuple[int, int, int]:
    return selector.count("#"), selector.count("."), len(re.findall(r"(?:^| )\w", selector))


def _rules(sheet: str) -> Iterator[tuple[str, dict[str, str]]]:
    """Lists each selector with its properties. A rule under a condition, such as a screen's width, can only unhide."""
    pieces = re.split("([{}])", _COMMENT.sub(" ", sheet))
    opened: list[str] = []
    for text, brace in zip(pieces[::2], pieces[1::2], strict=False):
        if brace == "{":
            opened.append(text.rpartition(";")[2])
        elif opened:
            selectors, style = opened.pop(), declarations(text)
            if opened and (len(opened) > MAX_NESTING or not all(map(_UNCONDITIONAL.fullmatch, opened))):
                style = {"display": "inline"} if style.get("display", "none") != "none" else {}
            for selector in selectors.split(",") if style else ():
                yield " ".join(selector.replace(">", " > ").split()), style


def _xpath(selector: str) -> str:
    """Writes a selector of tags, classes and ids as a test of one element. Any other gives no text."""
    test, axis = "", "ancestor"
    for part in selector.split():
        if part == ">":
            axis = "parent"
            continue
        if not (step := _STEP.fullmatch(part)):
            return ""
        tests = [f"self::{(step[1] or '*').lower()}"]
        for mark, name in re.findall(r"([.#])([-\w]+)", step[2]):
            words = f"concat(' ', normalize-space(@{'id' if mark == '#' else 'class'}), ' ')"
            tests.append(f"contains({words}, ' {name} ')")
        test, axis = " and ".join([*tests, f"{axis}::*[{test}]"] if test else tests), "ancestor"
    return test
