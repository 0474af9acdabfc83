"""Do the table's format and step-by-step reasoning change how it is read? (CLK 7)"""

from collections.abc import Iterable, Sequence
from itertools import product

import numpy as np
import xarray as xr
from jaxtyping import Float
from sklearn.manifold import TSNE

from cellmech.analyses.questions.attention import segment_ratio
from cellmech.analyses.questions.observing import begin, observe, response_measures
from cellmech.engine.backends.adapter import Model
from cellmech.errors import InputError
from cellmech.results.intervals import estimate
from cellmech.results.joining import join_along
from cellmech.results.result import Result
from cellmech.tables.formats import Format
from cellmech.tasks.listing import listed_questions
from cellmech.tasks.questions import LIMITS, Limits, Questions, pose

STYLES = {"direct": False, "chain of thought": True}
PERPLEXITY = 30


def twin_distance(
    states: Float[np.ndarray, "2 example d_model"],
    tables: Sequence[str],
) -> Float[np.ndarray, " example"]:
    """Measure how far a question's state is from its own in the other format, over its mean distance from those of
    other tables there: 0 when the format leaves no mark, and 1 when it is all that shows.
    """
    first, second = states.astype(float) - states.mean((0, 1))
    squares = (first**2).sum(1)[:, None] + (second**2).sum(1) - 2 * first @ second.T
    distance, others = np.sqrt(squares.clip(min=0)), np.not_equal.outer(tables, tables)
    with np.errstate(invalid="ignore", divide="ignore"):
        return distance.diagonal() * others.sum(1) / (distance * others).sum(1)


def _flattened(states: Float[np.ndarray, "format example d_model"], seed: int) -> Float[np.ndarray, "example format 2"]:
    points = np.concatenate(states)
    perplexity = min(PERPLEXITY, max(1, (len(points) - 1) / 3))
    places = TSNE(perplexity=perplexity, init="random", random_state=seed).fit_transform(points)
    return places.reshape(len(states), -1, 2).swapaxes(0, 1)


def _two_names(formats: Sequence[str | Format]) -> list[str]:
    names = [str(format) for format in formats] if isinstance(formats, Iterable) else []
    if len(names) != 2 or names[0] == names[1]:
        raise InputError(f"Give two different formats to compare, with different names; got {formats!r}.")
    return names


def compare_formats(
    model: Model,
    questions: Questions,
    formats: tuple[str | Format, str | Format] = ("markdown", "html"),
    *,
    seed: int = 0,
    limits: Limits = LIMITS,
) -> Result:
    """Ask the same questions in two formats, and compare their table `entropy` and `ratio` by layer, and accuracy.

    The hidden state is each block's output at the prompt's last token. `tsne` maps it at the first, middle
    and last layer, and `twin_distance` puts a number on how far the formats lie apart at every layer.
    """
    names, questions = _two_names(formats), listed_questions(questions)
    analysis = begin(model, "table-formats", formats=formats, seed=seed, limits=limits)
    variants = [[pose(one, form, limits=limits) for one in questions] for form in formats]
    paired = observe(analysis, *variants, reads="attention")
    named, layers, records = dict(zip(names, paired, strict=True)), analysis.layers, paired[0]

    def both(name: str, **coords: Sequence[int]) -> xr.DataArray:
        return join_along("format", {form: own.stack(name, **coords) for form, own in named.items()})

    def states(layer: int) -> np.ndarray:
        return np.array([[row["hidden"][layer] for row in own.rows] for own in paired])

    ratio = join_along("format", {form: segment_ratio(analysis, own) for form, own in named.items()})
    distance = np.transpose([twin_distance(states(layer), records.tables) for layer in layers])
    shown = sorted({0, len(layers) // 2, len(layers) - 1})
    points = np.stack([_flattened(states(layer), seed) for layer in shown], axis=1)
    size = both("table_tokens")
    return analysis.result(
        estimate("entropy", both("entropy", layer=layers))
        | estimate("even_entropy", size.copy(data=np.log(size)))
        | estimate("ratio", ratio.sel(segment="table", drop=True))
        | estimate("twin_distance", records.array(distance, layer=layers))
        | response_measures(both("outcome"))
        | {"tsne": records.array(points, drawn_layer=shown, format=names, axis=["x", "y"])}
    )


def compare_reasoning(
    model: Model, questions: Questions, *, format: str | Format = "markdown", limits: Limits = LIMITS
) -> Result:
    """Compare direct answers with chain of thought: the table's `ratio` by layer, over all generated tokens and over
    the final answer's alone, and the `gain` from reasoning on the questions that have both.
    """
    questions = listed_questions(questions)
    analysis = begin(model, "chain-of-thought", format=format, limits=limits)
    variants = [[pose(one, format, reasoning, limits) for one in questions] for reasoning in STYLES.values()]
    named = dict(zip(STYLES, observe(analysis, *variants, reads="attention"), strict=True))

    def by_style(answer_only: bool) -> xr.DataArray:
        return join_along("style", {style: segment_ratio(analysis, own, answer_only) for style, own in named.items()})

    ratios = {"all tokens": by_style(answer_only=False), "final answer": by_style(answer_only=True)}
    ratio = join_along("steps", ratios).sel(segment="table", drop=True)
    outcome = join_along("style", {style: own.stack("outcome") for style, own in named.items()})
    response = join_along("style", {style: own.stack("response") for style, own in named.items()})
    gain = ratio.sel(style="chain of thought", drop=True) - ratio.sel(style="direct", drop=True)
    return analysis.result(
        estimate("ratio", ratio) | estimate("gain", gain) | response_measures(outcome) | {"response": response}
    )


def compare_designs(
    model: Model,
    questions: Questions,
    formats: tuple[str | Format, str | Format] = ("markdown", "html"),
    *,
    limits: Limits = LIMITS,
) -> Result:
    """Ask the same questions in two formats, each directly and with reasoning, as in CLK's Table 3.

    The result has the `accuracy` of each format and style, and each format's paired `gain` in accuracy from reasoning.
    """
    _two_names(formats)
    questions = listed_questions(questions)
    analysis = begin(model, "input-designs", formats=formats, limits=limits)
    designs = list(product(formats, STYLES))
    variants = [[pose(one, form, STYLES[style], limits) for one in questions] for form, style in designs]
    observed = dict(zip(designs, observe(analysis, *variants, reads=None), strict=True))

    def in_every_design(name: str) -> xr.DataArray:
        by_format = {}
        for form in formats:
            by_format[str(form)] = join_along("style", {style: observed[form, style].stack(name) for style in STYLES})
        return join_along("format", by_format)

    outcome = in_every_design("outcome")
    right = (outcome == "right").astype(float)
    gain = right.sel(style="chain of thought", drop=True) - right.sel(style="direct", drop=True)
    return analysis.result(
        response_measures(outcome) | estimate("gain", gain, share=False) | {"response": in_every_design("response")}
    )
