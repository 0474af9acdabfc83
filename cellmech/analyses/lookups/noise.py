"""Does the model count delimiters, or tokens? Noise in the target's row (CL C.5 and Table 3)."""

import string
from collections.abc import Sequence
from dataclasses import dataclass
from random import Random

from cellmech.analyses.lookups.answering import Asked, answer_all, ask, outcome_measures, scored
from cellmech.analyses.mapping import Analysis, Measured
from cellmech.arguments import count
from cellmech.engine.backends.adapter import Model
from cellmech.engine.trace import Run
from cellmech.errors import Excluded, InputError
from cellmech.results.intervals import estimate
from cellmech.results.result import Result
from cellmech.tables import traits
from cellmech.tasks.listing import listed_lookups
from cellmech.tasks.lookup import Lookup
from cellmech.tasks.tokens import Encoder, Tokens

CONDITIONS = ("none", "delimiters before", "filler before", "delimiters after", "filler after")
_FALSE_BOUNDARY = {"markdown": " |", "pipes": " |", "csv": ",", "html": "</td><td>", "json": '", "'}
_FILLER_TRIES = 200
MOST_DELIMITERS = 1_000


@dataclass(frozen=True)
class Noisy:
    """This holds a lookup, and its prompt under each condition."""

    asked: Asked
    prompts: list[Tokens]

    def __len__(self) -> int:
        return max(map(len, self.prompts)) + self.asked.limit


def _with_neighbours(example: Lookup, random: Random) -> Lookup:
    """Move a target at the table's edge inwards, since noise goes into the value cells beside it."""
    columns = example.table.value_columns
    inner = [c for c in example.table.unambiguous_cells() if c[1] - 1 in columns and c[1] + 1 in columns]
    if not inner:
        raise Excluded("no target has a value cell on both sides (use 4 or more columns)")
    return example if example.cell in inner else example.asking(*random.choice(inner))


def _filler(encoder: Encoder, asked: Asked, at: int, length: int, random: Random) -> Tokens:
    """Insert random letters and digits, until the prompt is exactly `length` tokens long."""
    text = " "
    for _ in range(_FILLER_TRIES):
        text += random.choice(string.ascii_lowercase + string.digits)
        tokens = encoder.encode(asked.example.prompt.inserted(at, text))
        if len(tokens) == length:
            return tokens
        if len(tokens) > length:
            text = " "
    raise Excluded("no filler has as many tokens as the delimiters")


def _false_boundary(example: Lookup) -> str:
    """Give the text that adds an empty cell. A format of the user's own shows it just before the target."""
    if isinstance(example.format, str):
        return _FALSE_BOUNDARY[example.format]
    row, column = example.cell
    return traits.separators(example.prompt, row, [column - 1, column]).pop()


def add_noise(encoder: Encoder, example: Lookup, delimiters: int, seed: int) -> Noisy:
    random = Random(f"noise {seed} {example.id}")
    asked = ask(encoder, _with_neighbours(example, random))
    (row, column), prompt, prompts = asked.example.cell, asked.example.prompt, [asked.tokens]
    for neighbour in (column - 1, column + 1):
        at = prompt.spans["cell", row, neighbour].end
        broken = encoder.encode(prompt.inserted(at, _false_boundary(asked.example) * delimiters), room=asked.limit)
        prompts += [broken, _filler(encoder, asked, at, len(broken), random)]
    return Noisy(asked, prompts)


def inject_noise(model: Model, examples: Sequence[Lookup], *, delimiters: int = 2, seed: int = 0) -> Result:
    """Measure `accuracy` and its `drop` when extra delimiters, or filler of exactly as many tokens, end the cell
    before the target or the cell after it.
    """
    if delimiters < 1:
        raise InputError(f"Noise needs at least 1 delimiter; got {delimiters}.")
    delimiters, examples = count("delimiters", delimiters, MOST_DELIMITERS), listed_lookups(examples)
    traits.require("inject_noise", [example.format for example in examples], "adjacent cells")
    analysis = Analysis(model, "noise", delimiters=delimiters, seed=seed)

    def measure(batch: list[Noisy]) -> list[Measured]:
        clean = analysis.runner.read([noisy.asked.tokens for noisy in batch])
        runs = [[Run(p.ids, base=base) for p in noisy.prompts] for noisy, base in zip(batch, clean, strict=True)]
        answers = answer_all(analysis.runner, [noisy.asked for noisy in batch], runs)
        measured: list[Measured] = []
        for noisy, own in zip(batch, answers, strict=True):
            example = noisy.asked.example
            measured.append(scored(example, own) | {"cell": example.cell})
        return measured

    records = analysis.map(examples, lambda e: add_noise(analysis.encoder, e, delimiters, seed), measure, traces=2.5)
    variables = outcome_measures(records.stack("outcome", condition=CONDITIONS))
    right = variables["accuracy_by_example"].astype(float)
    own = {example.id: example.cell for example in examples}
    moved = [name for name, row in zip(records.ids, records.rows, strict=True) if tuple(row["cell"]) != own[name]]
    return analysis.result(
        variables | estimate("drop", right.sel(condition="none", drop=True) - right, share=False), retargeted=moved
    )
