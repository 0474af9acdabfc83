"""Everything that can be measured about one question on one table. Nothing here has an interval."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
import xarray as xr

from cellmech.analyses.lookups.binding import Names, header_attention
from cellmech.analyses.mapping import Analysis
from cellmech.analyses.own_table.answer import Cell, began_next_table
from cellmech.analyses.own_table.attempt import Attempt, make_attempt, read_answer
from cellmech.analyses.own_table.rival import Reading, head_pushes
from cellmech.analyses.own_table.source import by_cell, measure_contributions, table_axes, with_source
from cellmech.analyses.questions.observing import storable
from cellmech.engine.backends.adapter import Model
from cellmech.engine.generation import Generation, generate
from cellmech.engine.readouts import checked
from cellmech.engine.readouts.findings import is_right
from cellmech.engine.runner import Runner
from cellmech.engine.trace import CACHE, EVERYTHING, Run
from cellmech.errors import Excluded, InputError, NotApplicableError
from cellmech.results.result import Result
from cellmech.tables.formats import FORMATS, Format
from cellmech.tables.table import Table
from cellmech.tasks.axes import AXES, Axis
from cellmech.tasks.benchmarks import Question
from cellmech.tasks.lookup import Lookup
from cellmech.tasks.scoring import RIGHT_CELL
from cellmech.tasks.tokens import Encoder, Tokens, common_length


@dataclass
class _Findings:
    """The findings gather what is measured. `skipped` gives the reason for each measure that could not be taken."""

    variables: dict[str, xr.DataArray] = field(default_factory=dict)
    notes: dict[str, Any] = field(default_factory=dict)
    skipped: dict[str, str] = field(default_factory=dict)

    @contextmanager
    def trying(self, measure: str) -> Iterator[None]:
        """Leave the block, and note why, if the measure cannot be taken on this question or this model."""
        try:
            yield
        except (Excluded, NotApplicableError) as reason:
            clause = str(reason).removesuffix(".")
            self.skipped[measure] = clause[0].lower() + clause[1:]


def _shown(encoder: Encoder, ids: Sequence[int]) -> str:
    return storable(encoder.tokenizer.decode(list(ids), clean_up_tokenization_spaces=False))


def _measure_binding(found: _Findings, reading: Reading, tokens: Tokens, axis: Axis) -> None:
    """Measure the attention from the asked name to each header, for one of the header's tokens, over all heads."""
    names = Names.of(reading.example, tokens, axis)
    if reading.runner.adapter.n_layers < 2:
        raise Excluded("the model has no layer above 0")
    if min(map(min, names.asked.values())) < max(map(max, names.headers.values())):
        raise Excluded(f"the {axis}'s name stands before the table, and so cannot see its headers")
    lengths = torch.tensor([len(positions) for positions in names.headers.values()])
    weights = header_attention(reading.trace, names)[:, :, 0].mean(1) / lengths
    found.variables[f"{axis}_binding"] = xr.DataArray(
        weights.numpy(), {"layer": range(len(weights)), f"{axis}_header": list(names.headers)}
    )


def _measure_heads(found: _Findings, reading: Reading, tokens: Tokens) -> Cell:
    runner, sources = reading.runner, found.notes["sources"]
    runner.adapter.require_heads()
    rival = sources[0] if sources else reading.strongest_rival()
    contrast = reading.contrast(rival)
    pushes, (lead, exchanged_lead) = head_pushes(runner, contrast)
    layers, heads = map(range, pushes.shape)
    found.variables["push"] = xr.DataArray(pushes.numpy(), {"layer": layers, "head": heads})
    found.notes["contrast"] = {
        "rival": rival,
        "lead": lead,
        "exchanged_lead": exchanged_lead,
        "after": _shown(runner.encoder, contrast.pair.clean.ids[len(tokens) :]),
        "tokens": [_shown(runner.encoder, [token]) for token in (contrast.pair.answer, contrast.pair.foil)],
    }
    return rival


def _telling_step(
    encoder: Encoder, tokens: Tokens, written: Sequence[int], other: Sequence[int]
) -> tuple[int, int | None]:
    """Find the first token of the response that is not blank and not shared with `other`, a whole prompt with another
    answer; and that answer's token, if it forks right there.
    """
    if began_next_table(encoder.decode(written)):
        return 0, None
    first = next((step for step, token in enumerate(written) if encoder.decode([token]).strip()), 0)
    fork = common_length([*tokens.ids, *written], other) - len(tokens)
    if first <= fork < min(len(written), len(other) - len(tokens)) and encoder.decode([written[fork]]).strip():
        return fork, other[len(tokens) + fork]
    return first, None


def _measure_lens(found: _Findings, runner: Runner, generation: Generation, at: int, chosen: list[int]) -> None:
    layers = range(runner.adapter.n_layers)
    logits = checked.lens(runner.adapter, torch.stack([generation.trace["residual", n + 1][at] for n in layers]))
    # Ties go to the earlier token, as in decoding. Shared ranks would put every token first where all logits are alike.
    rank = 1 + logits.argsort(dim=-1, descending=True, stable=True).argsort(dim=-1)[:, chosen]
    axes = {"layer": layers, "candidate": ["said", "other"][: len(chosen)]}
    found.variables |= {
        "lens_probability": xr.DataArray(logits.softmax(-1)[:, chosen].cpu().numpy(), axes),
        "lens_rank": xr.DataArray(rank.cpu().numpy(), axes),
        "lens_top": xr.DataArray(
            [_shown(runner.encoder, [token]) for token in logits.argmax(-1).tolist()], {"layer": layers}
        ),
    }
    # The last layer is the output itself, whatever rounding does to a near tie.
    behind = [layer for layer in layers[:-1] if rank[layer, 0] > 1]
    found.notes["appears"] = max(behind, default=-1) + 1


def _texts(table: Table) -> xr.DataArray:
    texts = [[storable(text) for text in row] for row in (table.header, *table.rows)]
    return xr.DataArray(np.array(texts, dtype=object), table_axes(table))


def _measure_attention(found: _Findings, table: Table, tokens: Tokens, generation: Generation, at: int) -> None:
    layers = range(generation.trace.adapter.n_layers)
    weights = torch.stack([checked.attention(generation.trace, layer, [at]).mean(0)[0] for layer in layers])
    grid = by_cell(weights.cpu().numpy(), table, tokens)
    found.variables["attention"] = xr.DataArray(grid, {"layer": layers, **table_axes(table)})


def _measure_source(found: _Findings, encoder: Encoder, table: Table, attempt: Attempt, generation: Generation) -> None:
    if not found.notes["said"]:
        raise Excluded("the model wrote nothing")
    found.variables |= measure_contributions(encoder, table, attempt.tokens, generation)
    found.notes = with_source(found.notes, found.variables["contribution"], table, attempt.lookup)


def _compare_formats(
    runner: Runner, asked: Lookup | Question, chat: bool, done: dict[str, tuple[Attempt, Generation]]
) -> dict[str, xr.DataArray]:
    attempts, rows = {}, {}
    for format in FORMATS:
        rows[format] = ("", "too long", np.nan, np.nan)
        try:
            if format not in done:
                attempts[format] = make_attempt(runner.encoder, asked, format, chat)
        except InputError:
            continue
    if attempts:
        runs = [Run(attempt.tokens.ids, keep=CACHE | {"residual"}) for attempt in attempts.values()]
        generations = generate(runner, runs, [attempt.limit for attempt in attempts.values()])
        done = dict(done)
        for (format, attempt), generation in zip(attempts.items(), generations, strict=True):
            done[format] = attempt, generation
    for format, (attempt, generation) in done.items():
        answer, lookup = read_answer(generation, attempt.lookup), attempt.lookup
        chance = np.nan
        if lookup and is_right(runner.adapter, "lens"):
            chance = Reading(runner, lookup, generation.trace).probability()
        rows[format] = (answer["said"], answer["outcome"], chance, len(attempt.tokens))
    names = ("format_response", "format_outcome", "format_probability", "format_tokens")
    columns = zip(names, zip(*rows.values(), strict=True), strict=True)
    return {name: xr.DataArray(list(values), {"format": list(rows)}) for name, values in columns}


@torch.no_grad()
def explain_one(
    model: Model, asked: Lookup | Question, table: Table, format: str | Format, chat: bool, compare_formats: bool
) -> Result:
    """Measure all that can be of one question.

    Attention and the lens are read at the position that writes the response's telling token.
    """
    analysis = Analysis(model, "explanation", format=str(format))
    runner, encoder = analysis.runner, analysis.encoder
    chat = chat and bool(encoder.tokenizer.chat_template)
    analysis = analysis.with_settings(chat=chat)
    try:
        attempt = make_attempt(encoder, asked, format, chat)
    except Excluded as reason:
        raise InputError(f"The question cannot be explained: {reason}.") from None
    lookup, tokens = attempt.lookup, attempt.tokens
    (generation,) = generate(runner, [Run(tokens.ids, keep=EVERYTHING)], [attempt.limit])
    found, other = _Findings(notes=read_answer(generation, lookup)), tokens.ids
    # Without attention there are no contributions, and its reason serves for both.
    if is_right(runner.adapter, "attention"):
        with found.trying("contribution"):
            _measure_source(found, encoder, table, attempt, generation)
    if lookup:
        reading = Reading(runner, lookup, generation.trace)
        for axis in AXES:
            with found.trying(axis):
                _measure_binding(found, reading, tokens, axis)
        rival = None
        with found.trying("heads"):
            rival = _measure_heads(found, reading, tokens)
        right = found.notes["outcome"] in RIGHT_CELL
        versus = rival if right else lookup.cell
        if versus:
            other = replace(encoder, context=None).encode(lookup.prompt, reading.spoken(versus)).ids
            found.notes["lens_versus"] = versus
    step, foil = _telling_step(encoder, tokens, generation.tokens, other)
    at = len(tokens) - 1 + step
    candidates = [generation.tokens[step]]
    if foil is not None:
        candidates.append(foil)
    found.notes["lens_tokens"] = [_shown(encoder, [token]) for token in candidates]
    with found.trying("lens"):
        _measure_lens(found, runner, generation, at, candidates)
    with found.trying("attention"):
        _measure_attention(found, table, tokens, generation, at)
    found.variables["text"] = _texts(table)
    if compare_formats:
        found.variables |= _compare_formats(runner, asked, chat, {str(format): (attempt, generation)})
    response = xr.DataArray([found.notes.pop("said")], {"example": [asked.id]})
    main = {"attention": found.variables["attention"]} if "attention" in found.variables else {}
    return analysis.result(
        main | {"response": response} | found.variables,
        question=asked.question,
        prompt=tokens.text,
        prompt_tokens=len(tokens),
        answer_limit=attempt.limit,
        key=table.key,
        cell=lookup.cell if lookup else None,
        lens_after=_shown(encoder, generation.tokens[:step]),
        skipped=found.skipped,
        **found.notes,
    )
