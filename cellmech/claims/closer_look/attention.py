"""CLK's claims on where attention goes, and what it predicts (4)."""

from cellmech.claims.closer_look.common import by_third, question_gate
from cellmech.claims.closer_look.reading import reader_claim
from cellmech.claims.verdicts import Check, above, below, claim
from cellmech.errors import InconclusiveError
from cellmech.results.intervals import stored_interval
from cellmech.results.saved_run import Evidence


@reader_claim("CLK 4.1, Takeaway 1", "the system prompt draws more attention than the table")
def table_attention_is_modest(evidence: Evidence) -> list[Check]:
    """The table gets under half of the attention, and less than the system prompt and template do."""
    ratio = evidence["attention-dynamics"].data["ratio_by_example"].mean("layer")
    table, sink = ratio.sel(segment="table", drop=True), ratio.sel(segment=["system", "template"]).sum("segment")
    return [below("the table's ratio", table, 0.5), below("less the system's and template's", table - sink, 0)]


@reader_claim("CLK 4.1, Figure 1", "table entropy is U-shaped, lowest in layers 10 to 15 of Llama's 32")
def attention_narrows_in_the_middle(evidence: Evidence) -> list[Check]:
    """Attention within the table is more concentrated in the middle layers than before or after."""
    early, middle, late = by_third(evidence["attention-dynamics"].data["entropy_by_example"])
    return [below("entropy, middle less early", middle - early, 0), below("middle less late", middle - late, 0)]


@reader_claim("CLK 4.2, Takeaway 2", "the table's contribution peaks late; the system prompt's stays low")
def table_contribution_grows(evidence: Evidence) -> list[Check]:
    """The table contributes most in late layers, and there more than the system prompt or the template does."""
    early, middle, late = by_third(evidence["attention-dynamics"].data["contribution_by_example"])
    early, middle, table = (third.sel(origin="table", drop=True) for third in (early, middle, late))
    return [
        above("late less early", table - early, 0),
        above("late less middle", table - middle, 0),
        above("late, less the system prompt's", table - late.sel(origin="system", drop=True), 0),
        above("late, less the template's, which holds the sink", table - late.sel(origin="template", drop=True), 0),
    ]


@claim("CLK 4.3, Figure 2", "masking either early quarter costs 44 to 65 points", gate=question_gate)
def early_layers_need_the_table(evidence: Evidence) -> list[Check]:
    """Masking the table in either of the first two quarters loses most right answers, and more than masking
    it in the last quarter does.
    """
    data, early = evidence["table-masking"].data, ["first quarter", "second quarter"]
    if not all(name in data["condition"] for name in (*early, "last quarter")):
        raise InconclusiveError("the table was not masked in every quarter of the layers")
    lost = data["drop_by_example"].where(data["accuracy_by_example"].sel(condition="untouched", drop=True))
    beyond = lost.sel(condition=early).mean("condition", skipna=False) - lost.sel(condition="last quarter")
    return [
        *(above(f"right answers lost, {name}", lost.sel(condition=name), 0.5) for name in early),
        above("their mean less the last quarter's", beyond, 0),
    ]


@reader_claim("CLK 4.3", "the top 20 cells hold the response in 44% to 53% of cases")
def attended_cells_hold_the_response(evidence: Evidence) -> list[Check]:
    """The response is often among the cells that low-entropy layers attend to, and beyond chance."""
    data = evidence["attention-answers"].data
    hit, chance = data["response_hit_by_example"], data["response_chance_by_example"]
    return [
        above(f"among the top {int(data['top'][-1])}", hit.isel(top=-1), 0.4),
        above("the top cell alone, less chance", (hit - chance).sel(top=1), 0),
    ]


@reader_claim("CLK 4.3, Takeaway 3", "53% to 74% of errors come with attention that misses the right cell")
def attention_predicts_errors(evidence: Evidence) -> list[Check]:
    """Answers are wrong more often when the low-entropy layers neglect the right cell."""
    data = evidence["attention-answers"].data
    hit, right = data["answer_hit_by_example"].sel(top=1), data["accuracy_by_example"].astype(bool)
    chance = data["answer_chance_by_example"].sel(top=1)
    return [
        Check("AUROC of its attention", stored_interval(data.sel(signal="right cell"), "auroc"), "above", 0.5),
        above("top cell is the right one, less chance, when right", (hit - chance).where(right), 0),
        above("top cell is another, when wrong", (1 - hit).where(~right), 0.5),
    ]
