"""CLK's claims on where attention goes, and what it predicts (4)."""

import xarray as xr

from cellmech.claims.closer_look.common import LEAST_ENTROPY, LEAST_GROWTH, by_third, difference, question_gate
from cellmech.claims.closer_look.reading import reader_claim
from cellmech.claims.verdicts import Check, above, below, claim
from cellmech.errors import InconclusiveError
from cellmech.results.intervals import stored_interval
from cellmech.results.saved_run import Evidence

EARLY_QUARTERS = ["first quarter", "second quarter"]


@reader_claim("CLK 4.1, Takeaway 1", "the system prompt draws more attention than the table")
def table_attention_is_modest(evidence: Evidence) -> list[Check]:
    """The table gets some of the attention but under half, and less than the system prompt does."""
    data = evidence["attention-dynamics"].data
    ratio = data["ratio_by_example"].mean("layer")
    table = ratio.sel(segment="table", drop=True)
    if "system_prompt_ratio_by_example" in data:
        label, rival = "less the system prompt's", data["system_prompt_ratio_by_example"].mean("layer")
    else:
        label, rival = "less the system's and template's", ratio.sel(segment=["system", "template"]).sum("segment")
    return [
        below("the table's ratio", table, 0.5),
        above("the table's ratio", table, 0.02),
        below(label, table - rival, 0),
    ]


@reader_claim("CLK 4.1, Figure 1", "table entropy is U-shaped, lowest in layers 10 to 15 of Llama's 32")
def attention_narrows_in_the_middle(evidence: Evidence) -> list[Check]:
    """Attention within the table is more concentrated in the middle layers than before or after."""
    early, middle, late = by_third(evidence["attention-dynamics"].data["entropy_by_example"])
    return [
        below("entropy, middle less early", middle - early, -LEAST_ENTROPY),
        below("middle less late", middle - late, -LEAST_ENTROPY),
    ]


@reader_claim("CLK 4.2, Takeaway 2", "the table's contribution peaks late; the system prompt's stays low")
def table_contribution_grows(evidence: Evidence) -> list[Check]:
    """The table contributes most in late layers, and there more than the system prompt does."""
    evidence["attention-dynamics"].require("contribution")
    data = evidence["attention-dynamics"].data
    written = data["contribution_by_example"]
    early, middle, late = by_third(written.sel(origin="table", drop=True))
    if "system_prompt_contribution_by_example" in data:
        name, rival = "system prompt", data["system_prompt_contribution_by_example"]
    else:
        name, rival = "system message", written.sel(origin="system", drop=True)
    return [
        above(f"late less {LEAST_GROWTH} times early", late - LEAST_GROWTH * early, 0),
        above(f"late less {LEAST_GROWTH} times middle", late - LEAST_GROWTH * middle, 0),
        above(f"late, less the {name}'s", late - by_third(rival)[2], 0),
    ]


def _lost_to_masking(evidence: Evidence, quarters: list[str]) -> xr.DataArray:
    """Says, for each question that was answered rightly, whether masking each of these quarters lost the answer."""
    data = evidence["table-masking"].data
    if missing := [name for name in quarters if name not in data["condition"]]:
        raise InconclusiveError(f"the table was not masked in the {missing[0]} of the layers")
    right = data["accuracy_by_example"].sel(condition="untouched", drop=True)
    return data["drop_by_example"].sel(condition=quarters).where(right)


@claim("CLK 4.3, Figure 2", "masking either early quarter costs 44 to 65 points", gate=question_gate)
def early_layers_need_the_table(evidence: Evidence) -> list[Check]:
    """Masking the table in either of the first two quarters of the layers loses most right answers."""
    lost = _lost_to_masking(evidence, EARLY_QUARTERS)
    return [above(f"right answers lost, {name}", lost.sel(condition=name), 0.5, share=True) for name in EARLY_QUARTERS]


@claim(
    "CLK 4.3, Figure 2",
    "masking the last quarter costs the Llama models 4 to 7 points, but the Qwen models 52 and 61",
    gate=question_gate,
)
def late_layers_do_without_the_table(evidence: Evidence) -> list[Check]:
    """Masking the table in the last quarter of the layers loses few right answers, and far fewer than early on."""
    late = _lost_to_masking(evidence, ["last quarter"]).squeeze("condition", drop=True)
    early = _lost_to_masking(evidence, EARLY_QUARTERS).mean("condition", skipna=False)
    return [
        below("right answers lost, last quarter", late, 0.25, share=True),
        above("the early quarters' mean, less that", early - late, 0.25, share=False),
    ]


def _beats_chance(label: str, hit: xr.DataArray, chance: xr.DataArray) -> Check:
    """Checks that hits are over twice as common as they would be on a random cell."""
    return above(f"{label}, against twice chance", hit, round(2 * float(chance.mean()), 3), share=True)


@reader_claim("CLK 4.3", "the top 20 cells hold the response in 44% to 53% of cases")
def attended_cells_hold_the_response(evidence: Evidence) -> list[Check]:
    """The response is often among the cells that low-entropy layers attend to, and well beyond chance."""
    data = evidence["attention-answers"].data
    hit, chance = data["response_hit_by_example"], data["response_chance_by_example"]
    # CLK's 44% of 200 questions has an interval that reaches down to 37%.
    return [
        above(f"among the top {int(data['top'][-1])}", hit.isel(top=-1), 0.33, share=True),
        _beats_chance("the top cell alone", hit.sel(top=1), chance.sel(top=1)),
    ]


@reader_claim("CLK 4.3, Takeaway 3", "53% to 74% of errors come with attention that misses the right cell")
def attention_predicts_errors(evidence: Evidence) -> list[Check]:
    """Answers are wrong more often when the low-entropy layers neglect the right cell."""
    data = evidence["attention-answers"].data
    hit, right = data["answer_hit_by_example"].sel(top=1), data["accuracy_by_example"].astype(bool)
    chance = data["answer_chance_by_example"].sel(top=1)
    gap = difference(hit.where(right), hit.where(~right))
    return [
        Check("AUROC of its attention", stored_interval(data.sel(signal="right cell"), "auroc"), "above", 0.5),
        _beats_chance("top cell is the right one, when right", hit.where(right), chance.where(right)),
        Check("top cell is the right one, when right less when wrong", gap, "above", 0.05),
    ]
