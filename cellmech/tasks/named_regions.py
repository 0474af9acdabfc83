"""The regions that a user names in a pair of plain text. As in a table's prompt, even numbers are the named spans and
odd numbers the text around them.
"""

import re
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple
from unicodedata import east_asian_width

from cellmech.arguments import count
from cellmech.errors import Excluded, InputError
from cellmech.tables.marked import Label, Span
from cellmech.tasks.prompt import Prompt
from cellmech.tasks.tokens import Tokens

Place = str | tuple[str, int]
"""A text that stands once in the prompt, or a text and which of its occurrences is meant, counted from 1."""


class Region(NamedTuple):
    """A name for some characters of the clean prompt."""

    name: str
    span: Span


def _is_inside_a_word(prompt: str, at: int) -> bool:
    """Say whether a cut before this character would part a word. Chinese and Japanese put no space between theirs."""
    sides = prompt[max(at - 1, 0) : at + 1]
    return bool(re.fullmatch(r"\w\w", sides)) and all(east_asian_width(side) != "W" for side in sides)


def _occurrences(prompt: str, text: str) -> list[Span]:
    """Find a text as whole words, so that "to" is not found in "store". One that is never whole is found in words."""
    found = [Span(*match.span(1)) for match in re.finditer(f"(?=({re.escape(text)}))", prompt)]
    return [span for span in found if not any(_is_inside_a_word(prompt, end) for end in span)] or found


def _locate(prompt: str, name: str, place: Place) -> Span:
    match place:
        case str(text) if text:
            which = None
        case (str(text), which) if text:
            pass
        case _:
            raise InputError(f"Give the region {name!r} as its text, or as (text, which occurrence); got {place!r}.")
    found = _occurrences(prompt, text)
    if not found:
        raise InputError(f"The region {name!r} is {text!r}, which is not in the clean prompt; copy it from there.")
    if which is None and len(found) > 1:
        raise InputError(
            f"The region {name!r} is {text!r}, which stands {len(found)} times in the clean prompt; "
            f"say which, as in ({text!r}, {len(found)})."
        )
    return found[0 if which is None else count(f"The occurrence of {text!r}", which, len(found)) - 1]


def locate_regions(prompt: str, places: Mapping[str, Place]) -> tuple[Region, ...]:
    """Find each named place in the prompt, and refuse any that is absent, ambiguous or inside another."""
    if not isinstance(places, Mapping) or not all(isinstance(name, str) and name for name in places):
        raise InputError("regions must map each name to its text in the clean prompt, as in {'subject': 'Mary'}.")
    regions = tuple(Region(name, _locate(prompt, name, place)) for name, place in places.items())
    for first, second in pairwise(sorted(regions, key=lambda region: region.span)):
        if first.span.end > second.span.start:
            raise InputError(f"The regions {first.name!r} and {second.name!r} overlap; give each text of its own.")
    names = list(numbered_names(regions).values())
    if taken := [name for name in places if names.count(name) > 1]:
        raise InputError(f"The text around the named regions is called {taken[0]!r} already; choose another name.")
    return regions


def numbered_names(regions: Sequence[Region]) -> dict[int, str]:
    """Number and name the regions, the stretch before them all, the one after each, and the last token."""
    names = ["start"]
    for region in regions:
        names += [region.name, f"after {region.name}"]
    return dict(enumerate([*names, "last token"], start=1))


def _label(index: int) -> Label:
    return "region", 2 * index + 2


def with_regions(text: str, regions: Sequence[Region]) -> Prompt:
    """Mark the regions on a prompt, so that they move with its text into a chat template."""
    prompt = Prompt.of(text)
    spans = {_label(index): region.span for index, region in enumerate(regions)}
    return Prompt(prompt, {**prompt.spans, **spans}, prompt.chat)


def map_named_regions(clean: Tokens, corrupt: Tokens, regions: Sequence[Region]) -> dict[int, range]:
    """Split all the positions of two equally long prompts into regions, of which some may be empty."""
    named = {}
    for index, region in enumerate(regions):
        if _label(index) not in clean.text.spans or not (positions := clean.touching(_label(index))):
            raise Excluded(f"the region {region.name!r} has no token of its own")
        named[2 * index + 2] = positions
    in_order = sorted(named, key=lambda number: named[number].start)
    last = range(max(len(clean) - 1, named[in_order[-1]].stop), len(clean))
    bounds = [range(0), *(named[number] for number in in_order), last]
    others = {2 * len(regions) + 2: last}
    for number, (before, after) in zip([0, *in_order], pairwise(bounds), strict=True):
        if before.stop > after.start:
            raise Excluded("two named regions share a token (name them as one)")
        others[number + 1] = range(before.stop, after.start)
    # Equal lengths are not enough: one name may be a token longer and another a token shorter.
    if any(clean.ids[at] != corrupt.ids[at] for positions in others.values() for at in positions):
        raise Excluded("the prompts differ outside their named regions (name all that differs, and keep its length)")
    return dict(sorted((named | others).items()))
