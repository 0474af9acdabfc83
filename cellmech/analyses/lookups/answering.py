"""What the analyses of greedy answers share: asking a lookup, decoding many runs, and scoring what was said."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import mean

import xarray as xr

from cellmech.engine.generation import Generation, generate
from cellmech.engine.runner import Runner
from cellmech.engine.trace import Run
from cellmech.errors import InputError
from cellmech.results.intervals import estimate
from cellmech.tasks.lookup import Lookup
from cellmech.tasks.scoring import ANOTHER_FORM, CLASSES, classify, first_line
from cellmech.tasks.tokens import Encoder, Tokens

# Beyond the longest right or wrong cell: for a full stop and the line's end.
SPARE_TOKENS = 3
# About what keys and values take of a trace that keeps everything.
CACHE_SHARE = 0.25


@dataclass(frozen=True)
class Asked:
    """This holds a tokenised lookup, and how many tokens its answer may take."""

    example: Lookup
    tokens: Tokens
    limit: int

    def __len__(self) -> int:
        return len(self.tokens) + self.limit


def ask(encoder: Encoder, example: Lookup) -> Asked:
    """Tokenise a lookup.

    The limit lets the model say any cell in full, so a wrong answer is never cut into another class.
    """
    if not isinstance(example, Lookup):
        raise InputError(f"This analysis needs lookups from cm.generate, not {type(example).__name__}.")
    texts = [f" {text}" for row in (example.table.header, *example.table.rows) for text in row]
    longest = max(map(len, encoder.tokenizer(texts, add_special_tokens=False)["input_ids"]))
    limit = (longest + 1) * len(example.answers) + SPARE_TOKENS
    return Asked(example, encoder.encode(example.prompt, room=limit), limit)


def answer_all(runner: Runner, batch: Sequence[Asked], runs: Sequence[Sequence[Run]]) -> list[list[Generation]]:
    """Return the generation from each of each example's runs, without its keys and values.

    As many are decoded together as the budget holds, since one long example can have a hundred runs.
    """
    limits = [asked.limit for asked, own in zip(batch, runs, strict=True) for _ in own]
    flat = [run for own in runs for run in own]
    size = max(1, int(runner.budget.batch_bytes / (CACHE_SHARE * runner.budget.token_bytes * mean(map(len, batch)))))
    ended: list[Generation] = []
    for start in range(0, len(flat), size):
        part = slice(start, start + size)
        ended += [replace(one, trace=one.opening) for one in generate(runner, flat[part], limits[part])]
    generations = iter(ended)
    return [[next(generations) for _ in own] for own in runs]


def scored(example: Lookup, generations: Sequence[Generation]) -> dict[str, list[str]]:
    # NetCDF cannot store a NUL character.
    said = [first_line(generation.text).replace("\0", "\ufffd") for generation in generations]
    return {"response": said, "outcome": [classify(example, line) for line in said]}


def outcome_measures(outcome: xr.DataArray) -> dict[str, xr.DataArray]:
    """Estimate `accuracy`, and the `share` of each class: the paper's seven, and one more if an answer has it."""
    names = [*CLASSES, ANOTHER_FORM] if (outcome == ANOTHER_FORM).any() else list(CLASSES)
    classes = xr.DataArray(names, coords={"answer_class": names})
    return estimate("accuracy", outcome == "exact") | estimate("share", outcome == classes) | {"outcome": outcome}
