"""Corrupting a lookup so that another cell becomes the answer."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice, product
from random import Random
from typing import Literal

from cellmech.errors import Excluded, NoExamplesError, check_choice
from cellmech.tables.marked import HEADER
from cellmech.tasks.lookup import Lookup
from cellmech.tasks.pairs import Counterfactual, Pair, Pairs
from cellmech.tasks.regions import NAMES, Change
from cellmech.tasks.tokens import Encoder

Protocol = Literal["swap", "question", "question-first"]
PROTOCOLS = ("swap", "question", "question-first")

# Each try tokenises the prompt four times, so a table with no usable pair must not be searched whole.
MOST_TRIES = 200


def _change_between(target: tuple[int, int], foil: tuple[int, int]) -> Change:
    """Say what differs between two cells: the row, the column or both."""
    if foil[0] == target[0]:
        return "column"
    if foil[1] == target[1]:
        return "row"
    return "both"


def make_pair(example: Lookup, foil: tuple[int, int], protocol: Protocol) -> Pair:
    """Make the pair whose corrupt prompt is answered by the cell at `foil`."""
    (row, column), table = example.cell, example.table
    change = _change_between(example.cell, foil)
    clean = replace(example, question_first=protocol == "question-first")
    corrupt = clean.asking(*foil)
    if protocol == "swap":
        swapped = {
            (HEADER, column): table.header[foil[1]],
            (HEADER, foil[1]): table.header[column],
            (row, table.key): table.row_headers[foil[0]],
            (foil[0], table.key): table.row_headers[row],
        }
        corrupt = replace(corrupt, table=table.with_cells(swapped))
    origin = Counterfactual(clean, corrupt, foil, change, protocol)
    return Pair(clean.prompt, corrupt.prompt, f" {clean.answers[0]}", f" {corrupt.answers[0]}", origin)


def _candidates(example: Lookup, change: Change, random: Random) -> Iterator[tuple[Lookup, tuple[int, int]]]:
    """Yield each target with each of its possible foils, in a seeded order, the example's own target first."""
    usable = example.table.unambiguous_cells()
    random.shuffle(usable)
    for target in sorted(usable, key=lambda cell: cell != example.cell):
        foils = [foil for foil in usable if foil != target and _change_between(target, foil) == change]
        yield from product([example.asking(*target)], foils)


def _find_pair(encoder: Encoder, example: Lookup, change: Change, protocol: Protocol, seed: int) -> Pair:
    """Return the first candidate pair whose two prompts line up token by token, or raise `Excluded`.

    Where both the row and the column change, a pair that does not line up will do.
    """
    encoder.encode(example.prompt)
    candidates = _candidates(example, change, Random(f"foil {seed} {example.id}"))
    unaligned, reason = None, Excluded("no two cells with distinct values and unambiguous headers")
    for target, foil in islice(candidates, MOST_TRIES):
        # Patching heads at the last token needs no alignment, so for it the target need not move.
        if unaligned and target.cell != example.cell:
            break
        pair = make_pair(target, foil, protocol)
        try:
            encoded = pair.encode(encoder)
            if change == "both":
                unaligned = unaligned or pair
            encoded.regions()
        except Excluded as excluded:
            reason = excluded
        else:
            return pair
    if unaligned is None:
        raise reason
    return unaligned


def make_pairs(
    encoder: Encoder, examples: Sequence[Lookup], change: Change, protocol: Protocol, seed: int = 0
) -> Pairs:
    """Make one pair from each example, and note the examples that gave none or had their question moved."""
    check_choice("change", change, NAMES)
    check_choice("protocol", protocol, PROTOCOLS)
    pairs = Pairs([])
    for example in examples:
        try:
            pair = _find_pair(encoder, example, change, protocol, seed)
        except Excluded as reason:
            pairs.excluded[example.id] = str(reason)
            continue
        pairs.append(pair)
        if pair.origin and pair.origin.clean.cell != example.cell:
            pairs.retargeted.append(example.id)
    if not pairs:
        raise nothing_left("pair", pairs.excluded)
    return pairs


def nothing_left(what: str, excluded: Mapping[str, str]) -> NoExamplesError:
    """Build the error for when every example was excluded, with a count for each reason."""
    reasons = "; ".join(f"{count} x {reason}" for reason, count in Counter(excluded.values()).most_common())
    return NoExamplesError(f"No usable {what}: {reasons or 'none was given'}.")
