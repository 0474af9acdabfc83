"""Where does attention go while the model answers, and what does it bring back? (CLK 4.1, 4.2 and B)"""

import numpy as np
import xarray as xr

from cellmech.analyses.mapping import Analysis
from cellmech.analyses.questions.observing import begin, observe, response_measures
from cellmech.analyses.questions.readouts import SOURCES
from cellmech.analyses.refusals import can_read
from cellmech.engine.backends.adapter import Model
from cellmech.results.intervals import estimate
from cellmech.results.records import Records
from cellmech.results.result import Ranking, Result
from cellmech.tables.formats import Format
from cellmech.tasks.listing import listed_questions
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
    format: str | Format = "markdown",
    reasoning: bool = False,
    limits: Limits = LIMITS,
) -> Result:
    """Measure these by layer, averaged over generated tokens and then over questions: each segment's `ratio` of the
    attention on the prompt, the `entropy` of attention within the table, and each source's `contribution` to the
    residual stream. `even_entropy` is what uniform attention would give.

    `system_prompt_ratio` and `system_prompt_contribution` are those of all the tokens before the table, which CLK
    calls the system prompt.
    """
    questions = listed_questions(questions)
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
        | response_measures(outcome)
        | estimate("benchmark_accuracy", (outcome == "right").where(in_benchmark))
        | estimate("chance", records.stack("chance"))
        | {"source": source, "response": records.stack("response")}
    )


def rank_table_heads(
    model: Model, questions: Questions, *, format: str | Format = "markdown", limits: Limits = LIMITS
) -> Ranking:
    """Rank the heads that carry the table, by the norm of what each writes from table tokens while answering."""
    questions = listed_questions(questions)
    analysis = begin(model, "table-heads", format=format, limits=limits)
    (records,) = observe(analysis, [pose(one, format, limits=limits) for one in questions], reads="contribution")
    contribution = records.stack("head_contribution", **analysis.head_axes)
    return analysis.ranking(estimate("contribution", contribution), by="contribution")
