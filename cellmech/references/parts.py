"""The heads and MLP units of the reference models, grouped by what they achieve together."""

from cellmech.references.compiler import SURE
from cellmech.references.recipes import (
    FIRST,
    Scores,
    any_of,
    copy,
    decode_count,
    erase,
    latest,
    nearest,
    only_at,
    prefer,
    same,
    square,
)
from cellmech.references.vocabulary import name_code
from cellmech.references.wiring import (
    CELLS,
    DELIMITERS,
    LAST,
    NAMES,
    ONE,
    Copy,
    Features,
    Match,
    Part,
    Unit,
    WiredHead,
    WiredUnits,
)
from cellmech.tables.generator import LARGEST
from cellmech.tasks.axes import Axis
from cellmech.tasks.lookup import MOST_ASKED

# Beside a table's rows, a prompt has up to 15 lines. A line has room for a few delimiters too many.
MOST_LINES, MOST_DELIMITERS = LARGEST + 15, LARGEST + 8
BOUNDARIES = ("delimiter", "line break")
WORDS = ("is value", "is row name", "is column name")
# In tokens: how far a cell may be from its delimiter, and from its row's header.
CELL_REACH, ROW_REACH = 64, 256
# More than a wrong turn in a list can cost, even where only half of a flag arrives.
ASKED_LEAD = 6 * SURE * MOST_ASKED**2
# Of two name codes, the same one leads any other by 4, and scores 8.
NAME_GAIN = SURE / 2
NAME_SCORE = 8 * NAME_GAIN
FLAG = 2 * NAME_SCORE
CELLS_ONLY = prefer("is value", "in table", by=200 * SURE)


def sections() -> list[Part]:
    """Every token learns whether it stands in a table, a question or an answer."""
    kinds = ("table", "question", "answer")
    does = "Each token finds the latest `Table`, `Question` or `Answer`, and so learns its section."
    scores = latest(*(f"opens {kind}" for kind in kinds))
    return [WiredHead("section finder", 0, does, scores, tuple(copy(f"opens {k}", f"in {k}") for k in kinds))]


def delimiter_counts(in_tables: bool) -> list[Part]:
    """Each delimiter learns its line, and its place on that line. Without `in_tables` only the commas of a list do
    the latter.
    """
    lines = (prefer("first", "line break", by=2 * SURE), only_at(*BOUNDARIES, lead=2 * SURE))
    columns: Scores = (
        same("line code", "line code", NAME_GAIN),
        prefer(*BOUNDARIES, by=2 * FLAG),
        only_at(*BOUNDARIES, lead=4 * FLAG),
    )
    place = DELIMITERS if in_tables else ""
    if not in_tables:
        columns += (Match({"in table": 1}, FIRST, 4 * FLAG),)
    return [
        WiredHead(
            "line counter",
            0,
            "A delimiter attends evenly to the first token and to all n line breaks, so the first gets 1/(1+n).",
            lines,
            (copy("first", "line share"),),
            place,
            place,
        ),
        WiredUnits(
            "line decoder",
            0,
            "Turns that share into the line's number.",
            decode_count("line share", MOST_LINES, lambda n: {"line": n, "line code": name_code(n)}),
            place,
        ),
        WiredHead(
            "column counter",
            1,
            "A delimiter attends evenly to its line's break and to the n delimiters since, so the break gets 1/(1+n).",
            columns,
            (Copy(any_of("first", "line break"), "place share"),),
            place,
            place,
        ),
        WiredUnits(
            "column decoder",
            1,
            "Turns that share into the delimiter's place on its line.",
            decode_count("place share", MOST_DELIMITERS, lambda n: {"place": n}),
            place,
        ),
    ]


def lists() -> list[Part]:
    """For questions about several cells: whose turn it is, and whether another answer follows."""
    unfinished = {"last turn": 1, "turn": -1, "is value": MOST_ASKED, "one": -MOST_ASKED}
    one_later = unfinished | {"one": -MOST_ASKED - 1}
    return [
        WiredHead(
            "turn reader",
            2,
            "A token of the question or the answer takes the number of commas before it as its turn.",
            latest(*BOUNDARIES, reach=CELL_REACH, at=("in question", "in answer")),
            (copy("place", "turn"),),
        ),
        WiredUnits("turn squarer", 3, "Squares the turn, so that heads can find the nearest.", (square("turn"),)),
        WiredHead(
            "length reader",
            5,
            "The answer reads the last turn from the end of the question.",
            latest("ends question", at=("in answer",)),
            (copy("turn", "last turn"),),
        ),
        WiredUnits(
            "list keeper",
            5,
            "After a value, asks for a comma if a turn is left. Otherwise the line ends.",
            (Unit(unfinished, ONE, {"more": 1}), Unit(one_later, ONE, {"more": -1})),
        ),
    ]


def indexer(axis: Axis) -> list[Part]:
    """Headers and cells take their index from the delimiters."""
    does = f"A header or cell takes its {axis} index from the delimiter before it."
    scores = (*latest(*BOUNDARIES, reach=CELL_REACH, at=WORDS), only_at("in table", lead=4 * SURE * CELL_REACH))
    copies = (copy("line" if axis == "row" else "place", axis),)
    return [WiredHead(f"{axis} indexer", 2, does, scores, copies, DELIMITERS, CELLS)]


def readers(axis: Axis, count: int) -> list[Part]:
    """CL's alignment heads, which share one job equally. Where the question comes first, the header finds the name."""
    flag = f"is {axis} name"
    scores = (
        same("name", "name", NAME_GAIN),
        Match({flag: 1}, {flag: 1}, FLAG),
        Match({"in question": 1}, {"in table": 1}, FLAG),
        Match({"in table": 1}, {"in question": 1}, FLAG),
        prefer("first", by=NAME_SCORE + 2 * FLAG - SURE),
    )
    copies = (copy(axis, axis, 1 / count), copy(flag, f"{axis} found", 1 / count), copy("turn", "turn", 1 / count))
    does = f"The asked {axis}'s name attends to the same word in the table, and fetches that header's index."
    return [WiredHead(name, 3, does, scores, copies, CELLS, NAMES) for name in _numbered(f"{axis} reader", count)]


def by_index(axis: Axis) -> list[Part]:
    """The fetched index goes to the last token, and there becomes the address of a row or column."""
    gathering = (
        prefer(f"{axis} found", by=ASKED_LEAD),
        prefer("first", by=ASKED_LEAD / 4),
        *nearest("turn", "turn", SURE),
    )
    return [
        WiredUnits(f"{axis} squarer", 3, "Squares the index, so that heads can find the nearest.", (square(axis),)),
        WiredHead(
            f"{axis} gatherer",
            4,
            f"The last token takes the fetched {axis} index from the name whose turn it is.",
            gathering,
            (copy(axis, f"asked {axis}"), copy(f"{axis} found", f"{axis} asked for")),
            NAMES,
            LAST,
        ),
        WiredHead(
            f"{axis} locator",
            5,
            f"Attends to the cells whose {axis} index is nearest the one asked for, and takes theirs.",
            (*nearest(f"asked {axis}", axis, 2 * SURE, weight=f"{axis} asked for"), CELLS_ONLY),
            (copy(axis, f"located {axis}"),),
            CELLS,
            LAST,
        ),
        WiredUnits(
            f"{axis} gate",
            5,
            "Passes that index on in the answer, and nowhere else.",
            (Unit({"in answer": 1}, {f"located {axis}": 1}, {f"{axis} address": 1}),),
            LAST,
        ),
    ]


def at_address(axis: Axis) -> Scores:
    """How a mover finds the row or column that `by_index` gives. Where no cell fits, it keeps to the row."""
    return nearest(f"{axis} address", axis, 4 * SURE if axis == "row" else SURE)


def row_labels() -> list[Part]:
    does = "Each token of the table takes the name of its row's header."
    scores = latest("is row name", "opens table", reach=ROW_REACH, at=("in table",))
    return [WiredHead("row labeller", 1, does, scores, (copy("name", "row name"),), CELLS, CELLS)]


def _tally(count: int) -> Features:
    """Cubing modulo this prime shuffles the counts. No count is no code, so that the first token matches no cell."""
    return {"tally": name_code(count**3 * 11 % 101) * min(count, 1)}


def column_labels() -> list[Part]:
    """Cells take their header's name, by a count of their own. It needs `row_labels`. The count is kept in a code with
    no order and then erased, so it is neither a line that steering could follow nor an index that a probe could read.
    """
    counting = (
        same("row name", "row name", NAME_GAIN),
        prefer("is row name", "delimiter", "past demonstration", by=FLAG),
        # The winners' scores are brought to 0, where the slight differences in the tokens' norms cannot tilt them.
        Match(ONE, ONE, -NAME_SCORE - 2 * FLAG),
        only_at(*WORDS, lead=4 * FLAG),
        only_at("in table", lead=4 * FLAG),
    )
    labelling = (
        same("tally", "tally", NAME_GAIN),
        prefer("is column name", "in table", by=FLAG),
        prefer("first", by=NAME_SCORE + 2 * FLAG - SURE),
        only_at("is value", lead=FLAG),
    )
    decoding = decode_count("tally share", MOST_DELIMITERS, _tally)
    return [
        WiredHead(
            "demonstration skipper",
            0,
            "Each token learns whether the demonstration's blank line lies behind it.",
            latest("blank line"),
            (copy("blank line", "past demonstration"),),
        ),
        WiredHead(
            "cell counter",
            2,
            "A header or cell attends evenly to its row's header and to the n delimiters since.",
            counting,
            (Copy(any_of("first", "is row name"), "tally share"),),
            CELLS,
            CELLS,
        ),
        WiredUnits("tally decoder", 2, "Turns that share into a code for n.", (*decoding, erase("tally share")), CELLS),
        WiredHead(
            "column labeller",
            3,
            "A cell attends to the header with the same tally, and takes its name.",
            labelling,
            (copy("name", "column name"),),
            CELLS,
            CELLS,
        ),
        WiredUnits("tally eraser", 3, "Erases the tally.", (erase("tally"),)),
    ]


def by_name(axis: Axis) -> list[Part]:
    """The asked name itself goes to the last token."""
    scores = (
        prefer(f"is {axis} name", "in question", by=ASKED_LEAD / 2),
        *nearest("turn", "turn", SURE),
        only_at("in answer", lead=2 * ASKED_LEAD),
    )
    does = f"The last token takes the asked {axis}'s name from the question, from the one whose turn it is."
    return [WiredHead(f"{axis} name gatherer", 4, does, scores, (copy("name", f"{axis} name"),), NAMES, LAST)]


def with_name(axis: Axis) -> Scores:
    """How a mover finds the cells that bear the name that `by_name` gives. Where none fits, it keeps to the column."""
    return (same(f"{axis} name", f"{axis} name", SURE / 4 if axis == "row" else SURE),)


def mover(name: str, finds: Scores, by: str, share: float) -> WiredHead:
    """A head that copies its `share` of the answer from the cell that scores best."""
    scores = (*finds, CELLS_ONLY, only_at("in answer", lead=16 * CELLS_ONLY.gain))
    does = f"The last token attends to the cell with {by}, and copies its word."
    return WiredHead(name, 6, does, scores, (copy("word", "answer", share),), CELLS, LAST)


def movers(finds: Scores, by: str) -> list[Part]:
    """Three movers, as in CL, that each copy a third of the answer."""
    return [mover(name, finds, by, 1 / 3) for name in _numbered("mover", 3)]


def _numbered(name: str, count: int) -> list[str]:
    return [name] if count == 1 else [f"{name} {number + 1}" for number in range(count)]
