"""Which heads copy from prose, and are they the ones that carry a table? (CLK E.1)"""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import torch
import xarray as xr

from cellmech.analyses.mapping import Measured
from cellmech.analyses.questions.observing import begin
from cellmech.engine.backends.adapter import Model
from cellmech.engine.readouts import checked
from cellmech.engine.readouts.findings import require
from cellmech.engine.trace import CACHE, Run, Trace
from cellmech.errors import InputError
from cellmech.results.heads import overlap
from cellmech.results.intervals import estimate
from cellmech.results.joining import join_along
from cellmech.results.result import Head, Ranking, Result, check_same_model
from cellmech.tasks.needles import Needle, hide_needles
from cellmech.tasks.tokens import Tokens

TOP_HEADS = 32


def _copying(tokens: Tokens, trace: Trace) -> dict[str, Any]:
    """Score each head's copying.

    `tokens` end with the password, whose every token is predicted from the right ones before it.
    """
    adapter, needle = trace.adapter, tokens.touching("needle")
    start = len(tokens.text) - len(tokens.text.part("needle")) - 1
    rows = [position - 1 for position, offset in enumerate(tokens.offsets) if offset.end > start]
    ids = torch.tensor(tokens.ids, device=adapter.device)
    wanted = ids[1:][rows]
    said = checked.lens(adapter, trace["residual", adapter.n_layers][rows]).argmax(-1) == wanted
    strongest = torch.stack([checked.attention(trace, layer, rows).argmax(-1) for layer in range(adapter.n_layers)])
    points = (strongest >= needle.start) & (strongest < needle.stop) & (ids[strongest] == wanted)
    return {
        "score": (points & said).float().mean(-1),
        "pointing": points.float().mean(-1),
        "recall": said.float().mean(),
    }


def rank_retrieval_heads(model: Model, n: int = 32, *, sentences: int = 40, seed: int = 0) -> Ranking:
    """Hide a password in `sentences` of prose and ask for it, `n` times.

    A head's `score` is the share of the password's tokens that the model predicts while the head's strongest
    attention is on that very token in the text. `pointing` drops the first condition, and `recall` the second.
    """
    analysis = begin(model, "retrieval-heads", sentences=sentences, seed=seed)
    for readout in ("attention", "lens"):
        require(analysis.adapter, readout)

    def prepare(needle: Needle) -> Tokens:
        return analysis.encoder.encode(needle.prompt, f" {needle.password}")

    def measure(batch: list[Tokens]) -> list[Measured]:
        traces = analysis.runner.run([Run(one.ids, keep=CACHE | {"query", "residual"}) for one in batch])
        return [_copying(tokens, trace) for tokens, trace in zip(batch, traces, strict=True)]

    records = analysis.map(hide_needles(n, sentences, seed), prepare, measure)
    variables = (
        estimate("score", records.stack("score", **analysis.head_axes))
        | estimate("pointing", records.stack("pointing", **analysis.head_axes))
        | estimate("recall", records.stack("recall"))
    )
    return analysis.ranking(variables, by="score")


def _same_layer_chance(first: Sequence[Head], second: Sequence[Head], n_heads: int) -> float:
    """Return the overlap expected if each list kept its layers, and drew its heads at random within them."""
    own, other = (Counter(head.layer for head in heads) for heads in (first, second))
    return sum(count * other[layer] for layer, count in own.items()) / n_heads / max(1, len(first))


def compare_retrieval_heads(retrieval: Ranking, others: Mapping[str, Ranking], *, top: int | None = None) -> Result:
    """Measure the `overlap` of the `top` retrieval heads with the `top` of each other ranking: 32 as in CLK, or a
    quarter of a smaller model's heads. Deep heads write larger vectors, so `layer_chance` is the control. A head that
    scores 0 is no retrieval head, so that list may be shorter, and with none the overlap is missing.
    """
    scores = retrieval.data[retrieval.ranked_by]
    k = min(TOP_HEADS, max(1, scores.size // 4)) if top is None else top
    if not others:
        raise InputError("Give at least one ranking to compare the retrieval heads with.")
    best = [head for head in retrieval.top(k) if scores[head] > 0]
    found, maps = {}, {}
    for name, other in others.items():
        check_same_model(other, retrieval.provenance["model"], f"The ranking {name!r}")
        maps[name] = other.data[other.ranked_by].transpose("layer", "head")
        if maps[name].shape != scores.shape:
            raise InputError(f"The ranking {name!r} leaves out some layers; rank the heads of all of them.")
        chance = xr.DataArray(_same_layer_chance(best, other.top(k), scores.sizes["head"]))
        found[name] = overlap(retrieval, other, k, len(best)) | {"layer_chance": chance}
    variables = {}
    for measure in next(iter(found.values())):
        by_ranking = {name: own[measure] for name, own in found.items()}
        variables[measure] = join_along("ranking", by_ranking).where(bool(best))
    by_needle = retrieval.at(best or retrieval.top(k))[f"{retrieval.ranked_by}_by_example"].mean("rank")
    variables |= estimate("top_score", by_needle) | {"importance": join_along("ranking", maps)}
    notes = {"settings": retrieval.settings | {"top": k}, "heads": [list(head) for head in best]}
    provenance = {key: value for key, value in retrieval.provenance.items() if key != "ranked_by"} | notes
    return Result("retrieval-overlap", xr.Dataset(variables), provenance)
