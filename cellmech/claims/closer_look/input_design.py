"""CLK's claims on table formats and on step-by-step reasoning (7)."""

import xarray as xr

from cellmech.claims.closer_look.common import (
    LEAST_ACCURACY,
    LEAST_ENTROPY,
    LEAST_RATIO,
    by_third,
    question_gate,
)
from cellmech.claims.closer_look.reading import reader_claim
from cellmech.claims.common import best_on_other_half, listed
from cellmech.claims.verdicts import Check, above, below, claim
from cellmech.errors import InconclusiveError
from cellmech.results.saved_run import Evidence

# Past this share of cut-off responses, an accuracy says more about the token limit than about the model.
MOST_CUT_OFF = 0.2
# Accuracies this close are alike.
ALIKE = 0.05


def _html_less_markdown(evidence: Evidence, name: str) -> xr.DataArray:
    values = evidence["table-formats"].data[f"{name}_by_example"].astype(float)
    return values.sel(format="html", drop=True) - values.sel(format="markdown", drop=True)


@reader_claim("CLK 7.1, Takeaway 5", "table entropy is significantly higher in HTML, in early layers")
def html_spreads_attention(evidence: Evidence) -> list[Check]:
    """In the early layers, attention is spread wider over an HTML table than over a Markdown one."""
    early = by_third(_html_less_markdown(evidence, "entropy"))[0]
    return [above("entropy, HTML less Markdown, early layers", early, LEAST_ENTROPY)]


@reader_claim("CLK 7.1, Figure 5", "the formats' hidden states converge with depth")
def formats_converge(evidence: Evidence) -> list[Check]:
    """A question's states in two formats draw together with depth, more than unrelated questions' do."""
    early, _, late = by_third(evidence["table-formats"].data["twin_distance_by_example"])
    return [
        below("relative distance, late less early", late - early, -0.05),
        below("late, where unrelated questions give 1", late, 1),
    ]


@claim("CLK 7.1, Table 3", "the formats' accuracies typically differ by 1 or 2 points", gate=question_gate)
def formats_score_alike(evidence: Evidence) -> list[Check]:
    """Accuracy in HTML is within 5 points of Markdown's, and not because both are nothing."""
    gap, accuracy = _html_less_markdown(evidence, "accuracy"), evidence["table-formats"].data["accuracy_by_example"]
    return [
        below("HTML less Markdown", gap, ALIKE, share=False),
        above("HTML less Markdown", gap, -ALIKE, share=False),
        above("accuracy in both formats", accuracy.min("format").astype(float), ALIKE, share=True),
    ]


@reader_claim("CLK 7.2, Takeaway 6", "reasoning raises table attention in middle and late layers")
def reasoning_draws_attention_to_the_table(evidence: Evidence) -> list[Check]:
    """The table gets more attention during step-by-step reasoning than during a direct answer."""
    _, middle, late = by_third(evidence["chain-of-thought"].data["gain_by_example"].sel(steps="all tokens"))
    return [above("gain in ratio, middle layers", middle, LEAST_RATIO), above("late layers", late, LEAST_RATIO)]


@reader_claim("CLK 7.2", "on the final answer the gain remains in 1 to 4 of the first layers, and then reverses")
def reasoning_grounds_the_final_answer(evidence: Evidence) -> list[Check]:
    """After reasoning, the final answer attends more to the table in one of the first layers at least, and less in
    the middle and late ones.
    """
    gain = evidence["chain-of-thought"].data["gain_by_example"].sel(steps="final answer")
    _, middle, late = by_third(gain)
    # CLK's "layer 1" may count from 0 or from 1, so two layers are the fewest to look in.
    first = gain.isel(layer=slice(max(2, gain.sizes["layer"] // 8)))
    best = best_on_other_half(first, "layer")
    return [
        above(f"gain in ratio, layer {listed(best)}, chosen on other tables", first.sel(layer=best), LEAST_RATIO),
        below("middle and late layers", (middle + late) / 2, 0),
    ]


def _gain_in_accuracy(data: xr.Dataset) -> list[Check]:
    """Checks that reasoning beats direct answers in one format, unless too many responses cannot be scored."""
    if (cut := float((data["outcome"] == "cut off").mean("example").max())) > MOST_CUT_OFF:
        raise InconclusiveError(f"the token limit cut off {cut:.0%} of one style's responses")
    if (wordy := float((data["outcome"] == "in a sentence").mean("example").max())) > MOST_CUT_OFF:
        raise InconclusiveError(
            f"{wordy:.0%} of one style's responses hold the answer in a sentence, which is scored wrong"
        )
    right = data["accuracy_by_example"].astype(float)
    gain = right.sel(style="chain of thought", drop=True) - right.sel(style="direct", drop=True)
    answered = data["outcome"].isin(["right", "wrong"]).all("style")
    return [
        above("gain in accuracy", gain, LEAST_ACCURACY, share=False),
        above("where both gave an answer", gain.where(answered), 0, share=False),
    ]


@claim("CLK 7.2, Table 3", "reasoning adds 4 to 13 points in Markdown", gate=question_gate)
def reasoning_helps(evidence: Evidence) -> list[Check]:
    """Step-by-step reasoning is more accurate than answering directly, also where both gave an answer."""
    return _gain_in_accuracy(evidence["chain-of-thought"].data)


@claim("CLK 7.2, Table 3", "in HTML reasoning adds 4 to 11 points, but for Llama 3.1 only 0.4", gate=question_gate)
def reasoning_helps_in_html(evidence: Evidence) -> list[Check]:
    """On HTML tables too, reasoning is more accurate than answering directly, also where both gave an answer."""
    return _gain_in_accuracy(evidence["input-designs"].data.sel(format="html", drop=True))
