"""Where does attention go while the model answers, and what does it bring back? (CLK 4.1, 4.2 and B)"""

import numpy as np
import xarray as xr

from cellmech.analyses.mapping import Analysis
from cellmech.analyses.questions.observing import begin, observe, outcome_measures, storable
from cellmech.analyses.questions.readouts import SOURCES
from cellmech.analyses.refusals import can_read
from cellmech.engine.backends.adapter import Model
from cellmech.results.intervals import estimate
from cellmech.results.records import Records
from cellmech.results.result import Ranking, Result
from cellmech.tables.marked import HEADER
from cellmech.tasks.benchmarks import Question
from cellmech.tasks.lookup import Lookup
from cellmech.tasks.questions import LIMITS, SEGMENTS, Limits, Questions, pose


def segment_ratio(analysis: Analysis, records: Records, answer_only: bool = False) -> xr.DataArray:
    """Average Eq. 6 over every step, or over those that write the final answer: missing where there is none."""
    means = []
    for row in records.rows:
        steps = row["ratio"][:, row["answer_steps"]] if answer_only else row["ratio"]
        means.append(steps.mean(1) if steps.size else np.full_like(row["ratio"][:, 0], np.nan))
    return records.array(means, layer=analysis.layers, segment=SEGMENTS)


def _contributions(analysis: Analysis, records: Records) -> dict[str, xr.DataArray]:
    if not can_read(analysis, "contribution"):
        return {}
    by_source = records.stack("contribution", layer=analysis.layers, origin=SOURCES)
    of_system_prompt = records.stack("system_prompt_contribution", layer=analysis.layers)
    return estimate("contribution", by_source) | estimate("system_prompt_contribution", of_system_prompt)


def measure_attention(
    model: Model,
    questions: Questions,
    *,
    format: str = "markdown",
    reasoning: bool = False,
    limits: Limits = LIMITS,
) -> Result:
    """Measure these by layer, averaged over generated tokens and then over questions: each segment's `ratio` of the
    attention on the prompt, the `entropy` of attention within the table, and each source's `contribution` to the
    residual stream. `even_entropy` is what uniform attention would give.

    `system_prompt_ratio` and `system_prompt_contribution` are those of all the tokens before the table, which CLK
    calls the system prompt.
    """
    analysis = begin(model, "attention-dynamics", format=format, reasoning=reasoning, limits=limits)
    posed = [pose(question, format, reasoning, limits) for question in questions]
    (records,) = observe(analysis, posed, reads="attention")
    layers, outcome, source = analysis.layers, records.stack("outcome"), records.stack("source")
    names = np.unique(source)
    in_benchmark = source == xr.DataArray(names, coords={"benchmark": names})
    return analysis.result(
        estimate("ratio", segment_ratio(analysis, records))
        | estimate("entropy", records.stack("entropy", layer=layers))
        | estimate("even_entropy", records.array([np.log(row["table_tokens"]) for row in records.rows]))
        | _contributions(analysis, records)
        | estimate("system_prompt_ratio", records.stack("system_prompt_ratio", layer=layers))
        | estimate("on_generated", records.stack("on_generated", layer=layers))
        | outcome_measures(outcome)
        | estimate("benchmark_accuracy", (outcome == "right").where(in_benchmark))
        | estimate("chance", records.stack("chance"))
        | {"source": source, "response": records.stack("response")}
    )


def rank_table_heads(
    model: Model, questions: Questions, *, format: str = "markdown", limits: Limits = LIMITS
) -> Ranking:
    """Rank the heads that carry the table, by the norm of what each writes from table tokens while answering."""
    analysis = begin(model, "table-heads", format=format, limits=limits)
    (records,) = observe(analysis, [pose(one, format, limits=limits) for one in questions], reads="contribution")
    contribution = records.stack("head_contribution", **analysis.head_axes)
    return analysis.ranking(estimate("contribution", contribution), by="contribution")


def follow_attention(
    model: Model,
    question: Question | Lookup,
    *,
    format: str = "markdown",
    reasoning: bool = False,
    limits: Limits = LIMITS,
) -> Result:
    """Follow one question, as in CLK's Figure 1: `attention` on the table's grid by layer and step, and `ratio` at
    every step. Row -1 is the header. A long response has grids for evenly spaced steps only.
    """
    analysis = begin(model, "attention-case", format=format, reasoning=reasoning, limits=limits)
    posed = pose(question, format, reasoning, limits)
    (records,) = observe(analysis, [posed], reads="attention")
    (row,), table = records.rows, posed.question.table
    assert table is not None
    grid = {"row": range(HEADER, len(table.rows)), "column": range(len(table.header))}
    attention = np.zeros((*row["step_cells"].shape[:2], *map(len, grid.values())), np.float32)
    attention[..., row["cells"][:, 0] - HEADER, row["cells"][:, 1]] = row["step_cells"]
    steps = range(len(row["written"]))
    texts = [[storable(text) for text in line] for line in (table.header, *table.rows)]
    variables = {
        "attention": xr.DataArray(attention, {"layer": analysis.layers, "drawn_step": row["sampled"], **grid}),
        "ratio": xr.DataArray(row["ratio"], {"layer": analysis.layers, "step": steps, "segment": [*SEGMENTS]}),
        "written": xr.DataArray(row["written"], {"step": steps}),
        "text": xr.DataArray(texts, grid),
        "response": records.stack("response"),
        "outcome": records.stack("outcome"),
    }
    asked = posed.question
    return analysis.result(variables, question=asked.question, answers=asked.answers, cell=posed.cell)
