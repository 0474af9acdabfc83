"""Keeping right-to-left text in its place among other words and figures."""

import re
from unicodedata import bidirectional

from markupsafe import Markup, escape

_ISOLATE, _END_OF_ISOLATE = "\u2068", "\u2069"
# The classes of character that can draw a neighbouring name or number to their other side.
_REORDERING = {"R", "AL", "AN", "RLE", "RLO", "RLI"}


def _reorders(text: str) -> bool:
    return any(bidirectional(character) in _REORDERING for character in text)


def isolated(text: str) -> str:
    """Fence in text that runs right to left, with two invisible marks. Other text is returned as it is."""
    return f"{_ISOLATE}{text}{_END_OF_ISOLATE}" if _reorders(text) else text


def cells_in_order(prompt: str) -> Markup:
    """Write a prompt as HTML in which its cells stand in the order that the model reads, and which copies exactly."""
    pieces = re.split(r'([|,"<>\n]+)', prompt)
    return Markup().join(Markup("<bdi>{}</bdi>").format(one) if _reorders(one) else escape(one) for one in pieces)
