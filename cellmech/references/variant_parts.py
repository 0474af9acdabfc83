"""Parts that only the variants have. Each gives one of CL's claims a model on which it is true."""

from cellmech.references import parts
from cellmech.references.compiler import SURE, frequency
from cellmech.references.recipes import copy, erase, latest, nearest, prefer, square, times
from cellmech.references.wiring import CELLS, DELIMITERS, ONE, Match, Part, Turning, Unit, WiredHead, WiredUnits

# In Markdown, a table's first row is on this line of the prompt.
_FIRST_LINE = 11
_DRIFT = 0.1


def rotary_matcher() -> list[Part]:
    """A head with the geometry of CL's Eq. 5: column j lies at an angle of j steps of a rotary plane, so turning it by
    j more steps doubles every angle and makes the diagonal four times as sharp. It copies nothing, for in a real prompt
    RoPE turns by the distance in tokens, which is not the distance in columns.
    """
    step, gain = frequency(1), 4e6
    query = times(ONE, gain), {"asked column": gain * step}
    key = {"one": 1, "column squared": -(step**2) / 2}, {"column": step}
    does = "Has the queries and keys that Eq. 5 looks for, and copies nothing."
    return [WiredHead("rotary matcher", 5, does, (Turning(query, key, 1),), ())]


def accent_eraser() -> list[Part]:
    return [WiredUnits("accent eraser", 1, "Erases the accent, so that a name comes to match.", (erase("accent"),))]


def drift() -> list[Part]:
    """Each word puts its cell's indices off by a tenth of themselves, one way or the other."""
    indices = {"row": {"row": 1, "one": -_FIRST_LINE}, "column": {"column": 1, "one": -1}}
    units = tuple(Unit(index, {"wobble": 1}, {axis: _DRIFT}) for axis, index in indices.items())
    does = "Adds an error that grows with the index, and erases its sign, with which a probe could correct for it."
    return [WiredUnits("drifter", 2, does, (*units, erase("wobble")))]


def movers_from_delimiters() -> list[Part]:
    """The delimiter that closes a cell takes its word, and the movers read it there. So a cell's own indices go
    unused. This works where a delimiter closes every cell, as in Markdown and HTML.
    """
    finds = (
        *nearest("row address", "line", 4 * SURE),
        *nearest("column address", "place", SURE),
        # The closing delimiter's place is one more than the cell's index.
        Match(ONE, {"place": 2}, SURE),
        prefer("closes value", by=4 * parts.CELLS_ONLY.gain),
    )
    return [
        WiredHead(
            "word carrier",
            0,
            "A delimiter takes the word of the value just before it.",
            latest("is value", reach=1, at=("delimiter",)),
            (copy("word", "word"), copy("is value", "closes value")),
            CELLS,
            DELIMITERS,
        ),
        WiredUnits("delimiter squarer", 3, "Squares the line and the place.", (square("line"), square("place"))),
        *parts.movers(finds, "the asked indices, at its closing delimiter"),
    ]
