"""One generation for each question, recorded once for the analyses of attention, depth and experts."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from cellmech.analyses.mapping import Analysis, Measured
from cellmech.analyses.questions.readouts import count_experts, read_attention, read_lens
from cellmech.analyses.refusals import refused_among
from cellmech.engine.backends.adapter import Model
from cellmech.engine.generation import Generation, decode, generate
from cellmech.engine.readouts.findings import is_right, require
from cellmech.engine.runner import Runner
from cellmech.engine.trace import EVERYTHING, Run, Trace
from cellmech.errors import InputError
from cellmech.hashing import digest
from cellmech.results.intervals import estimate
from cellmech.results.records import Records
from cellmech.tables.formats import Format
from cellmech.tasks.counterfactuals import nothing_left
from cellmech.tasks.prompt import chat_support
from cellmech.tasks.questions import OUTCOMES, Answer, Posed
from cellmech.tasks.responses import reasoning_ended
from cellmech.tasks.tokens import Encoder, Tokens

KEEP = EVERYTHING - {"z"}
# The lens and the grids of single steps are costly, so a longer response gives this many, evenly spaced.
SAMPLED_STEPS = 16
# Raise this when a record gains an entry or changes its meaning, so that no stored one is misread.
RECORD_VERSION = 2


@dataclass(frozen=True)
class Encoded:
    """This holds a tokenised question.

    `inherits` says that it will take the place in memory of the same question's direct run.
    """

    posed: Posed
    tokens: Tokens
    inherits: bool = False

    def __len__(self) -> int:
        return self.posed.limit + (0 if self.inherits else len(self.tokens))


def begin(model: Model, kind: str, **settings: Any) -> Analysis:
    """Begin an analysis whose settings say how the turns reached the model."""
    analysis = Analysis(model, kind, **settings)
    return analysis.with_settings(chat=chat_support(analysis.encoder.tokenizer))


def _check_own_task(kind: str, variants: Sequence[Sequence[Posed]]) -> None:
    """Refuse a lookup of which a part that the user chose would go unused, since questions are posed anew."""
    for group in zip(*variants, strict=True):
        if (lookup := group[0].lookup) is None:
            continue
        if lookup.demonstration:
            raise InputError(f"The {kind} analysis asks with no demonstration; make its lookups without yours.")
        if isinstance(lookup.format, Format) and digest(lookup.format) not in [digest(one.format) for one in group]:
            raise InputError(
                f"The {kind} analysis writes each table anew, so it would not use these lookups' format "
                f"{lookup.format.name!r}; give that format to the analysis too."
            )


def map_questions(
    analysis: Analysis,
    variants: Sequence[Sequence[Posed]],
    measure: Callable[[list[Encoded]], Sequence[Measured]],
    traces: float = 1,
    tables: bool = True,
    **sharing: Any,
) -> list[Records]:
    """Make records for each variant of the same questions, under the questions' own ids.

    A question that one variant excludes is left out of all, so that they stay paired.
    """
    _check_own_task(analysis.kind, variants)
    prepared: set[tuple[str, str | Format]] = set()

    def prepare(posed: Posed) -> Encoded:
        tokens = analysis.encoder.encode(posed.prompt, room=posed.limit)
        inherits = (posed.question.id, posed.format) in prepared
        prepared.add((posed.question.id, posed.format))
        return Encoded(posed, tokens, inherits)

    unfit = "has no table" if tables else "has a table, so it is no maths problem"
    groups = []
    for group in zip(*variants, strict=True):
        question = group[0].question
        if bool(question.table) == tables:
            groups.append(group)
        else:
            analysis.excluded[question.id] = unfit
    found = analysis.map([posed for group in groups for posed in group], prepare, measure, traces, **sharing)
    rows, paired = dict(zip(found.ids, found.rows, strict=True)), [Records() for _ in variants]
    for group in groups:
        if reasons := [analysis.excluded.pop(posed.id) for posed in group if posed.id not in rows]:
            analysis.excluded[group[0].question.id] = reasons[0]
            continue
        for records, posed in zip(paired, group, strict=True):
            records.ids.append(posed.question.id)
            records.tables.append(posed.table_id)
            records.rows.append(rows[posed.id])
    if not paired[0].rows:
        raise nothing_left("example", analysis.excluded)
    return paired


def storable(text: str) -> str:
    """Replace any NUL character, which NetCDF cannot store."""
    return text.replace("\0", "\ufffd")


def _answer_steps(encoder: Encoder, generation: Generation, answer: Answer) -> np.ndarray:
    """Mark the steps that write a character of the final answer."""
    ends = np.array([len(encoder.decode(generation.tokens[:n])) for n in range(len(generation.tokens) + 1)])
    return (ends[1:] > answer.span.start) & (ends[:-1] < answer.span.end)


def _record(encoder: Encoder, encoded: Encoded, generation: Generation) -> dict[str, Any]:
    posed, tokens, trace = encoded.posed, encoded.tokens, generation.trace
    answer = posed.read(generation.text, generation.finished)
    steps, last = len(generation.tokens), len(tokens) - 1
    sampled = np.linspace(0, steps - 1, min(steps, SAMPLED_STEPS)).round().astype(int).tolist()
    record: dict[str, Any] = {
        "source": posed.question.source,
        "response": storable(generation.text),
        "outcome": answer.outcome,
        "items": np.array(answer.items, dtype=str),
        "chance": posed.chance,
        "sampled": sampled,
        "written": [storable(encoder.tokenizer.decode([token])) for token in generation.tokens],
        "answer_steps": _answer_steps(encoder, generation, answer),
    }
    if is_right(trace.adapter, "lens"):
        record |= read_lens(trace, [last + step for step in sampled])
    if is_right(trace.adapter, "routing"):
        record["wording_experts"] = count_experts(trace, tokens.touching("wording"))
    if posed.question.table:
        record["table_tokens"] = len(tokens.touching("table"))
        if is_right(trace.adapter, "attention"):
            record |= read_attention(tokens, trace, sampled)
        if is_right(trace.adapter, "routing"):
            record["table_experts"] = count_experts(trace, tokens.touching("table"))
    if not posed.reasoning:
        layers = range(1, trace.adapter.n_layers + 1)
        record["hidden"] = np.stack([trace["residual", at][last].float().cpu().numpy() for at in layers])
    return record


def _observe_batch(runner: Runner, batch: Sequence[Encoded]) -> list[Measured]:
    records: dict[str, Measured] = {}
    bases: dict[tuple[str, str | Format], Trace] = {}

    def finish(group: Sequence[Encoded], generations: Sequence[Generation]) -> None:
        for one, generation in zip(group, generations, strict=True):
            records[one.posed.id] = _record(runner.encoder, one, generation)
            bases[one.posed.question.id, one.posed.format] = generation.trace

    if direct := [one for one in batch if not one.posed.reasoning]:
        runs = [Run(one.tokens.ids, keep=KEEP) for one in direct]
        finish(direct, generate(runner, runs, [one.posed.limit for one in direct]))
    if reasoned := [one for one in batch if one.posed.reasoning]:
        traces = []
        for one in reasoned:
            # One at a time, so that each direct trace is freed as soon as its table has been copied.
            run = Run(one.tokens.ids, base=bases.pop((one.posed.question.id, one.posed.format), None), keep=KEEP)
            traces += runner.run([run], room=one.posed.limit)
        ended = partial(reasoning_ended, arithmetic=reasoned[0].posed.question.table is None)
        finish(reasoned, decode(runner, traces, [one.posed.limit for one in reasoned], ended))
    return [records[one.posed.id] for one in batch]


def observe(analysis: Analysis, *variants: Sequence[Posed], reads: str | None, tables: bool = True) -> list[Records]:
    """Record one generation for each variant of each question.

    Within a study, a question that was posed in the same way before is not run again. A record holds every readout
    that is right on this model, and `reads` names the one that the analysis cannot do without.
    """
    if reads:
        require(analysis.adapter, reads)

    def measure(batch: list[Encoded]) -> list[Measured]:
        return _observe_batch(analysis.runner, batch)

    key = (RECORD_VERSION, SAMPLED_STEPS, *refused_among(analysis, "lens", "attention", "contribution", "routing"))
    return map_questions(analysis, variants, measure, tables=tables, name="observations", key=key)


def response_measures(outcome: xr.DataArray) -> dict[str, xr.DataArray]:
    """Estimate `accuracy`, in which a response with no final answer is wrong, and the `count` of each outcome."""
    outcomes = xr.DataArray(list(OUTCOMES), coords={"ending": list(OUTCOMES)})
    count = (outcome == outcomes).sum("example")
    return estimate("accuracy", outcome == "right") | {"count": count, "outcome": outcome}
