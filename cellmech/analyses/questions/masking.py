"""Which layers need to see the table? Masking it in each quarter of them (CLK 4.3)."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Literal

import torch
from torch import Tensor

from cellmech.analyses.questions.interventions import UNTOUCHED, answer_under
from cellmech.analyses.questions.observing import begin
from cellmech.arguments import whole_numbers
from cellmech.engine.backends.adapter import Model
from cellmech.engine.edits import Edit
from cellmech.errors import InputError, check_choice
from cellmech.results.result import Result
from cellmech.tables.formats import Format
from cellmech.tasks.listing import listed_questions
from cellmech.tasks.questions import LIMITS, Limits, Questions, pose

When = Literal["after-softmax", "before-softmax"]
Readers = Literal["all", "after-table"]

QUARTERS = ("first quarter", "second quarter", "third quarter", "last quarter")


def quarters(n_layers: int) -> dict[str, range]:
    """Cut the layers into four bands. A model with fewer than four layers lacks some."""
    bounds = [(n_layers * index + 2) // 4 for index in range(5)]
    bands = {name: range(*bounds[index : index + 2]) for index, name in enumerate(QUARTERS)}
    return {name: band for name, band in bands.items() if band}


def hide(keys: range, layers: Sequence[int], when: When, readers: Readers) -> list[Edit]:
    """Take away the attention to `keys`. Earlier tokens stay visible, so no softmax is left empty."""
    site, fill = ("pattern", 0.0) if when == "after-softmax" else ("scores", -torch.inf)
    first = keys.start if readers == "all" else keys.stop

    def apply(weights: Tensor, start: int) -> Tensor:
        edited = weights.clone()
        edited[..., max(0, first - start) :, keys.start : keys.stop] = fill
        return edited

    return [Edit(site, layer, apply, first) for layer in layers]


def mask_table(
    model: Model,
    questions: Questions,
    *,
    bands: Mapping[str, Sequence[int]] | None = None,
    when: When = "after-softmax",
    readers: Readers = "all",
    format: str | Format = "markdown",
    limits: Limits = LIMITS,
) -> Result:
    """Measure the accuracy lost (`drop`) when no head of a band of layers attends to the table.

    After the softmax, as in CLK, the table still acts through the normalisation; only `"before-softmax"`
    truly hides it. With `readers="after-table"` the table's own tokens still see each other.
    """
    check_choice("when", when, ("after-softmax", "before-softmax"))
    check_choice("readers", readers, ("all", "after-table"))
    questions = listed_questions(questions)
    analysis = begin(model, "table-masking", when=when, readers=readers, format=format, limits=limits)
    analysis.adapter.require_heads()
    bands = quarters(len(analysis.layers)) if bands is None else bands
    bands = {name: whole_numbers("A layer", band) for name, band in bands.items()}
    if not bands or UNTOUCHED in bands or not all(map(len, bands.values())):
        raise InputError(f"Give at least one band, each with a layer and a name other than {UNTOUCHED!r}.")
    for band in bands.values():
        for layer in band:
            analysis.adapter.check_layer(layer)
    analysis = analysis.with_settings(bands=[[name, list(band)] for name, band in bands.items()])
    conditions = {name: partial(hide, layers=band, when=when, readers=readers) for name, band in bands.items()}
    _, variables = answer_under(analysis, [pose(one, format, limits=limits) for one in questions], conditions)
    return analysis.result(variables)
