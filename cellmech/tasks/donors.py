"""Donor prompts: a lookup's table rearranged, so that each way of finding a cell predicts another cell."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, reduce
from itertools import islice, permutations, product
from random import Random
from typing import NamedTuple

from cellmech.errors import Excluded
from cellmech.tables.marked import HEADER
from cellmech.tables.table import Table
from cellmech.tasks.axes import AXES, Axis
from cellmech.tasks.lookup import Lookup
from cellmech.tasks.tokens import Encoder, Tokens, common_length

Cell = tuple[int, int]

# These bound the search in a large table, most of whose arrangements are equally good.
MOST_TARGETS, MOST_ADDRESSES, MOST_ANSWERS = 20, 40, 25


class Cells(NamedTuple):
    """The four cells of the recipient's table, named after the outcomes that they stand for."""

    unchanged: Cell
    position: Cell
    name: Cell
    answer: Cell


@dataclass(frozen=True)
class Posed:
    """A prompt, followed by any tokens with which all four cells begin. The first `opening` tokens are the prompt's."""

    example: Lookup
    tokens: Tokens
    opening: int
    answer: tuple[int, ...]

    @property
    def last(self) -> range:
        """These are the positions of the prompt's last token, and of any that were appended to it."""
        return range(self.opening - 1, len(self.tokens))

    @property
    def question(self) -> range:
        """These run from the first asked name to the end, or to the question's end where the table follows it."""
        start = min(self.tokens.touching(name).start for name in zip(AXES, self.example.cell, strict=True))
        if self.example.question_first:
            return range(start, self.tokens.touching("question").stop)
        return range(start, len(self.tokens))


@dataclass(frozen=True)
class Trial:
    """Two prompts, and the outcome for which each cell's deciding token stands, in the table's order."""

    recipient: Posed
    donor: Posed
    outcomes: Mapping[int, str]


@dataclass(frozen=True)
class Design:
    """All the trials of one lookup. `bystanders` are the tokens of the other cells in the target's row or column."""

    cells: Cells
    bystanders: frozenset[int]
    main: Trial
    controls: Mapping[str, Trial]

    def __len__(self) -> int:
        return len(self.main.recipient.tokens)


def _text(table: Table, cell: Cell) -> str:
    row, column = cell
    return table.header[column] if row == HEADER else table.rows[row][column]


def _exchanged(table: Table, first: Sequence[Cell], second: Sequence[Cell]) -> Table:
    """Returns a copy in which two runs of cells have changed places."""
    texts = [_text(table, cell) for cell in (*second, *first)]
    return table.with_cells(dict(zip((*first, *second), texts, strict=True)))


def _line(table: Table, axis: Axis, cell: Cell) -> list[Cell]:
    """Lists the cells of the row or column in which a cell lies, with its header."""
    if axis == "row":
        return [(cell[0], column) for column in range(len(table.header))]
    return [(row, cell[1]) for row in range(HEADER, len(table.rows))]


def donor_of(example: Lookup, axis: Axis, cells: Cells) -> Lookup:
    """Makes the lookup that asks for `name`'s header, finds it at `position`, and is answered by `answer`'s value."""
    table = _exchanged(example.table, [cells.name], [cells.answer])
    table = _exchanged(table, _line(table, axis, cells.name), _line(table, axis, cells.position))
    return replace(example, table=table).asking(*cells.position)


def _in_line(axis: Axis, cell: Cell, target: Cell) -> bool:
    """Says whether another cell differs from the target along this axis alone."""
    kept = 1 if axis == "row" else 0
    return cell != target and cell[kept] == target[kept]


class _Spelling:
    """Knows the tokens with which a model would say each cell of one table."""

    def __init__(self, encoder: Encoder, example: Lookup) -> None:
        self.encoder, self.table = encoder, example.table
        # The index in a cell that says which kind of value it holds.
        self.kind_at = 0 if example.transposed else 1
        # Only the prompt's last line can merge with the answer, and `pose` checks that this is so.
        self._lead = example.prompt.rpartition("\n")[2]
        self._lead_ids = encoder.encode(self._lead).ids
        self.spell = cache(self._spell)
        body = product(range(len(self.table.rows)), self.table.value_columns)
        self.cells = {cell: self.spell(text) for cell in body if (text := _text(self.table, cell)).strip()}
        self._beginnings = Counter(ids[: end + 1] for ids in self.cells.values() for end in range(len(ids)))

    def _spell(self, text: str) -> tuple[int, ...]:
        ids = self.encoder.encode(self._lead, f" {text}").ids
        return ids[common_length(self._lead_ids, ids) :]

    def shared(self, cells: Cells) -> tuple[int, ...]:
        """Returns the tokens with which all four cells begin."""
        return reduce(lambda first, second: first[: common_length(first, second)], map(self.cells.__getitem__, cells))

    def deciding(self, cell: Cell, shared: tuple[int, ...]) -> int | None:
        """Returns a cell's token after the shared ones, or None if it begins otherwise or ends there."""
        ids = self.cells[cell]
        return ids[len(shared)] if ids[: len(shared)] == shared and len(ids) > len(shared) else None

    def tells_apart(self, cells: Cells) -> bool:
        shared = self.shared(cells)
        return len({self.deciding(cell, shared) for cell in cells} - {None}) == len(cells)

    def flaws(self, axis: Axis, cells: Cells) -> tuple[int, ...]:
        """Counts what makes an arrangement worse than another, the gravest first."""
        shared = len(self.shared(cells))
        look_alikes = sum(self._beginnings[self.cells[cell][: shared + 1]] - 1 for cell in cells)
        if axis == "row":
            names = [self.table.row_headers[cell[0]] for cell in (cells.unchanged, cells.name)]
        else:
            names = [self.table.header[cell[1]] for cell in (cells.unchanged, cells.name)]
        unequal_names = len(self.spell(names[0])) != len(self.spell(names[1]))
        # A value of another kind does not fit the donor's question.
        wrong_kind = cells.answer[self.kind_at] != cells.name[self.kind_at]
        return wrong_kind, look_alikes, shared, unequal_names

    def pose(self, example: Lookup, shared: int) -> Posed:
        answer = self.spell(example.answers[0])
        tokens = self.encoder.encode(example.prompt, f" {example.answers[0]}")
        opening = len(tokens) - len(answer)
        if tokens.ids[opening:] != answer:
            raise Excluded("the answer's tokens depend on more than the prompt's last line")
        return Posed(example, tokens.head(opening + shared), opening, answer)


def _arrangements(usable: Sequence[Cell], axis: Axis, target: Cell, kind_at: int, random: Random) -> Iterator[Cells]:
    """Yields arrangements in a random order, so that `position` and `name` are placed alike."""
    addresses = list(permutations([cell for cell in usable if _in_line(axis, cell, target)], 2))
    for position, name in random.sample(addresses, min(len(addresses), MOST_ADDRESSES)):
        answers = [cell for cell in usable if cell not in (target, position, name)]
        answers.sort(key=lambda cell: cell[kind_at] != name[kind_at])
        for answer in islice(answers, MOST_ANSWERS):
            yield Cells(target, position, name, answer)


def _choose(spelling: _Spelling, example: Lookup, axis: Axis, usable: Sequence[Cell], random: Random) -> Cells:
    """Returns the best arrangement around the example's own target, or else around another."""
    reason = f"no room for four distinct cells (use 4 or more {axis}s)"
    for target in sorted(usable, key=lambda cell: cell != example.cell)[:MOST_TARGETS]:
        found = []
        for cells in _arrangements(usable, axis, target, spelling.kind_at, random):
            reason = "no four cells are told apart by their tokens"
            if spelling.tells_apart(cells):
                found.append((spelling.flaws(axis, cells), cells))
                if not any(found[-1][0]):
                    break
        if found:
            return min(found, key=lambda entry: entry[0])[1]
    raise Excluded(reason)


def _outcomes(spelling: _Spelling, shared: tuple[int, ...], named: Mapping[str, Cell]) -> dict[int, str]:
    tokens = [spelling.deciding(cell, shared) for cell in spelling.cells]
    labels = {spelling.deciding(cell, shared): outcome for outcome, cell in named.items()}
    return {token: labels.get(token, "other") for token in tokens if token is not None}


def _without_answer(spelling: _Spelling, main: Trial, cells: Cells) -> Trial:
    """Writes over the donor's answer in the recipient. A value of the table's own is sure to be in the vocabulary."""
    example, table = main.recipient.example, spelling.table
    gone = [cell for cell, ids in spelling.cells.items() if ids == spelling.cells[cells.answer]]
    spare = [cell for cell in spelling.cells if cell not in gone]
    source = min(spare, key=lambda cell: (cell in cells, cell[spelling.kind_at] != cells.answer[spelling.kind_at]))
    recipient = replace(example, table=table.with_cells(dict.fromkeys(gone, _text(table, source))))
    return replace(main, recipient=spelling.pose(recipient, len(spelling.shared(cells))))


def _with_values_moved(spelling: _Spelling, main: Trial, cells: Cells, bystanders: Sequence[Cell]) -> Trial:
    """Moves the values under `name`'s header to another column, and that column's values under it.

    With no column to spare they go to `position`'s. A second donor then asks at the recipient's own index, so that
    finding by position cannot pass for finding by meaning.
    """
    example, table, shared = main.recipient.example, spelling.table, spelling.shared(cells)
    partner = bystanders[0] if bystanders else cells.position
    moved = _exchanged(table, _line(table, "column", cells.name)[1:], _line(table, "column", partner)[1:])
    named = cells._asdict() | {"name": partner, "meaning": cells.name}
    donor = main.donor
    if not bystanders:
        del named["position"]
        donor = spelling.pose(donor_of(example, "column", cells._replace(position=cells.unchanged)), len(shared))
    recipient = spelling.pose(replace(example, table=moved), len(shared))
    return Trial(recipient, donor, _outcomes(spelling, shared, named))


def design_trials(encoder: Encoder, example: Lookup, axis: Axis, seed: int = 0, controls: bool = True) -> Design:
    """Finds four cells that this tokenizer tells apart, and makes the trials on them. Raises `Excluded` without any.

    The controls are `absent`, in which the recipient lacks the donor's answer, and for columns `moved`.
    """
    random, spelling = Random(f"donor {seed} {axis} {example.id}"), _Spelling(encoder, example)
    usable = example.table.unambiguous_cells()
    random.shuffle(usable)
    cells = _choose(spelling, example, axis, usable, random)
    recipient, shared = example.asking(*cells.unchanged), spelling.shared(cells)
    posed = [spelling.pose(lookup, len(shared)) for lookup in (recipient, donor_of(recipient, axis, cells))]
    main = Trial(posed[0], posed[1], _outcomes(spelling, shared, cells._asdict()))

    bystanders = {}
    for cell in usable:
        token = spelling.deciding(cell, shared)
        if token is not None and main.outcomes[token] == "other" and _in_line(axis, cell, cells.unchanged):
            bystanders[cell] = token
    further = {}
    if controls:
        further["absent"] = _without_answer(spelling, main, cells)
        if axis == "column":
            further["moved"] = _with_values_moved(spelling, main, cells, list(bystanders))
    return Design(cells, frozenset(bystanders.values()), main, further)
