"""CLK's takeaways and findings.

Much of what CLK measures has a shape in any network: HTML has more tokens to spread attention over, and
any router prefers some experts. Such claims presuppose that attention finds the answer's cell at all.
"""

from collections.abc import Callable, Sequence

import xarray as xr

from cellmech.claims.common import enough_tables, over
from cellmech.claims.verdicts import Check, Claim, above, below, claim, measure
from cellmech.errors import InconclusiveError, NotApplicableError
from cellmech.results.experts import drawn_overlap
from cellmech.results.intervals import Interval, stored_interval
from cellmech.results.saved_run import Evidence
from cellmech.results.statistics import drawn_means, entropy, summarise, thirds

# Past this share of cut-off responses, an accuracy says more about the token limit than about the model.
MOST_CUT_OFF = 0.2


def question_gate(evidence: Evidence) -> str:
    """Why the model cannot answer these questions, or nothing if it can. TabFact is left out, since a coin
    gets half of it right.
    """
    data = evidence["attention-dynamics"].data
    open_ended = data["source"] != "tabfact"
    counted = open_ended if open_ended.any() else ~open_ended
    right, chance = (data[f"{name}_by_example"].where(counted) for name in ("accuracy", "chance"))
    if measure(right - chance).low > 0:
        return ""
    return (
        f"the model is not shown to do the task: it answers {float(right.mean()):.0%} of these questions, "
        f"and guessing answers {float(chance.mean()):.0%}"
    )


def _by_third(values: xr.DataArray) -> list[xr.DataArray]:
    """The means over the early, middle and late layers."""
    if values.sizes["layer"] < 3:
        raise InconclusiveError("with fewer than 3 layers there are no early, middle and late ones")
    return [over(values, range(part[0], part[-1] + 1)) for part in thirds(values["layer"])]


def _drawn(draws: xr.DataArray) -> Interval:
    return stored_interval(xr.Dataset(summarise("x", draws)), "x")


def _scaled(interval: Interval, shift: float = 0, divisor: float = 1) -> Interval:
    return Interval(*((part + shift) / divisor for part in interval))


def _with_maths(evidence: Evidence, name: str) -> xr.Dataset:
    data = evidence[name].data
    if "maths" not in data["task"]:
        raise NotApplicableError("there is no GSM8K to compare with")
    # Raises unless each task was measured on enough tables or problems.
    values = data[f"{evidence[name].measures[0]}_by_example"]
    for task in data["task"].to_numpy():
        own = values.sel(task=task)
        measure(own.mean([dim for dim in own.dims if dim != "example"], skipna=False))
    return data


def _finds_the_cell(evidence: Evidence, which: slice) -> list[Check]:
    data = evidence["attention-answers"].data
    focus, chance = data["focus_by_example"], data["focus_chance_by_example"]
    share = xr.concat(_by_third(focus)[which], "third").mean("third")
    return [
        above("its share of attention, less twice its share of tokens", share - 2 * chance, 0),
        above("less its share in layer 0", share - focus.sel(layer=0, drop=True), 0),
    ]


@claim("CLK 4.1", "models attend selectively to the relevant cells", gate=question_gate)
def attention_finds_the_cell(evidence: Evidence) -> list[Check]:
    """Past the early layers, the answer's cell gets over twice the attention that its length would earn."""
    return _finds_the_cell(evidence, slice(1, 3))


@claim("CLK 4.1, Takeaway 1", "middle layers focus precisely on the relevant cells", gate=question_gate)
def middle_layers_find_the_cell(evidence: Evidence) -> list[Check]:
    """In the middle layers, the answer's cell gets over twice the attention that its length would earn."""
    return _finds_the_cell(evidence, slice(1, 2))


def _of_a_reader(source: str, reported: str) -> Callable[[Callable[[Evidence], Sequence[Check]]], Claim]:
    return claim(source, reported, attention_finds_the_cell, question_gate)


@_of_a_reader("CLK 4.1, Takeaway 1", "the system prompt draws more attention than the table")
def table_attention_is_modest(evidence: Evidence) -> list[Check]:
    """The table gets under half of the attention, and less than the system prompt and template do."""
    ratio = evidence["attention-dynamics"].data["ratio_by_example"].mean("layer")
    table, sink = ratio.sel(segment="table", drop=True), ratio.sel(segment=["system", "template"]).sum("segment")
    return [below("the table's ratio", table, 0.5), below("less the system's and template's", table - sink, 0)]


@_of_a_reader("CLK 4.1, Figure 1", "table entropy is U-shaped, lowest in layers 10 to 15 of Llama's 32")
def attention_narrows_in_the_middle(evidence: Evidence) -> list[Check]:
    """Attention within the table is more concentrated in the middle layers than before or after."""
    early, middle, late = _by_third(evidence["attention-dynamics"].data["entropy_by_example"])
    return [below("entropy, middle less early", middle - early, 0), below("middle less late", middle - late, 0)]


@_of_a_reader("CLK 4.2, Takeaway 2", "the table's contribution peaks late; the system prompt's stays low")
def table_contribution_grows(evidence: Evidence) -> list[Check]:
    """The table contributes most in late layers, and there more than the system prompt or the template does."""
    early, middle, late = _by_third(evidence["attention-dynamics"].data["contribution_by_example"])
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


@_of_a_reader("CLK 4.3", "the top 20 cells hold the response in 44% to 53% of cases")
def attended_cells_hold_the_response(evidence: Evidence) -> list[Check]:
    """The response is often among the cells that low-entropy layers attend to, and beyond chance."""
    data = evidence["attention-answers"].data
    hit, chance = data["response_hit_by_example"], data["response_chance_by_example"]
    return [
        above(f"among the top {int(data['top'][-1])}", hit.isel(top=-1), 0.4),
        above("the top cell alone, less chance", (hit - chance).sel(top=1), 0),
    ]


@_of_a_reader("CLK 4.3, Takeaway 3", "53% to 74% of errors come with attention that misses the right cell")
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


def _depth(evidence: Evidence, measure: str, task: str, rule: str, shift: int = 0) -> Interval:
    """As a share of the layers."""
    data = evidence["effective-depth"].data
    return _scaled(stored_interval(data.sel(task=task, rule=rule), measure), shift, data.sizes["layer"])


@_of_a_reader("CLK 5 and D.2, Table 6", "most models settle at 75% to 90% of their layers")
def predictions_settle_late(evidence: Evidence) -> list[Check]:
    """On tables the prediction settles only after three quarters of the layers, by either rule."""
    enough_tables(evidence, "effective-depth")
    # Layer 0 is one layer used, and exactly three quarters is late enough.
    return [
        Check(f"share of layers used, by {rule}", _depth(evidence, "depth", "tables", rule, 1), "above", 0.749)
        for rule in ("overlap", "kl")
    ]


def _depth_gaps(evidence: Evidence, rule: str) -> dict[str, Interval]:
    """Maths is worked step by step, so tables in that style are the control."""
    tasks = _with_maths(evidence, "effective-depth")["task"].drop_sel(task="maths").to_numpy()
    return {f"{task} less maths, in shares of the layers": _depth(evidence, "depth_gap", task, rule) for task in tasks}


@_of_a_reader("CLK 5, Table 2", "KL depth is greater on tables than on GSM8K in 5 of 7 models")
def tables_refine_longer_than_maths(evidence: Evidence) -> list[Check]:
    """The output distribution converges later on tables than on arithmetic."""
    return [Check(label, gap, "above", 0) for label, gap in _depth_gaps(evidence, "kl").items()]


@_of_a_reader("CLK 5, Table 2", "overlap depths are broadly comparable: within 6% of the layers in 6 of 7 models")
def answers_form_as_deep_as_in_maths(evidence: Evidence) -> list[Check]:
    """The top tokens appear at about the same depth on tables as on arithmetic."""
    return [
        check
        for label, gap in _depth_gaps(evidence, "overlap").items()
        for check in (Check(label, gap, "below", 0.1), Check(label, gap, "above", -0.1))
    ]


@_of_a_reader("CLK 6, Figure 4", "expert entropy is lowest in the middle layers of all three models")
def experts_narrow_in_the_middle(evidence: Evidence) -> list[Check]:
    """Table tokens go to fewer experts in the middle layers than before or after."""
    share = evidence["table-experts"].data["share_by_example"].sel(task="tables", drop=True)
    enough_tables(evidence, "table-experts")
    early, middle, late = _by_third(entropy(drawn_means(share), "expert"))
    return [
        Check("entropy, middle less early", _drawn(middle - early), "below", 0),
        Check("middle less late", _drawn(middle - late), "below", 0),
    ]


@_of_a_reader("CLK 6, Takeaway 4", "middle layers' table experts overlap minimally with maths experts")
def table_experts_are_not_maths_experts(evidence: Evidence) -> list[Check]:
    """In the middle layers, table tokens and the prose of maths problems share hardly more of their top
    experts than chance gives, while two halves of the tables share more.
    """
    data, count = _with_maths(evidence, "table-experts"), evidence["table-experts"].settings["count"]
    middle = _by_third(drawn_overlap(data["share_by_example"], count))[1] / count
    maths, tables = (middle.sel(against=other, drop=True) for other in ("maths", "other tables"))
    return [
        Check("share in common, less chance", _drawn(maths - data["overlap_chance"] / count), "below", 0.15),
        Check("less the share that halves of the tables have", _drawn(maths - tables), "below", 0),
    ]


@claim("beyond CLK 6", "not tested there", gate=question_gate)
def table_experts_are_needed(evidence: Evidence) -> list[Check]:
    """Keeping table tokens from the middle layers' table experts costs accuracy, and more than keeping them
    from random experts does.
    """
    drop = evidence["expert-rerouting"].data["drop_by_example"].drop_sel(condition="untouched")
    own, random = drop.sel(condition="table experts"), drop.drop_sel(condition="table experts")
    return [above("accuracy lost", own, 0), above("less the random sets' mean", own - random.mean("condition"), 0)]


def _html_less_markdown(evidence: Evidence, name: str) -> xr.DataArray:
    values = evidence["table-formats"].data[f"{name}_by_example"].astype(float)
    return values.sel(format="html", drop=True) - values.sel(format="markdown", drop=True)


@_of_a_reader("CLK 7.1, Takeaway 5", "table entropy is significantly higher in HTML")
def html_spreads_attention(evidence: Evidence) -> list[Check]:
    """Attention is spread wider over an HTML table than a Markdown one, even where it finds the cell."""
    rise = _html_less_markdown(evidence, "entropy")
    return [
        above("entropy, HTML less Markdown", rise.mean("layer"), 0),
        above("in the middle layers alone", _by_third(rise)[1], 0),
    ]


@_of_a_reader("CLK 7.1, Figure 5", "the formats' hidden states converge with depth")
def formats_converge(evidence: Evidence) -> list[Check]:
    """A question's states in two formats draw together with depth, more than unrelated questions' do."""
    early, _, late = _by_third(evidence["table-formats"].data["twin_distance_by_example"])
    return [
        below("relative distance, late less early", late - early, 0),
        below("late, where unrelated questions give 1", late, 1),
    ]


@claim("CLK 7.1, Table 3", "the formats' accuracies typically differ by 1 or 2 points", gate=question_gate)
def formats_score_alike(evidence: Evidence) -> list[Check]:
    """Accuracy in HTML is within 5 points of Markdown's, and not because both are nothing."""
    gap, accuracy = _html_less_markdown(evidence, "accuracy"), evidence["table-formats"].data["accuracy_by_example"]
    return [
        below("HTML less Markdown", gap, 0.05),
        above("HTML less Markdown", gap, -0.05),
        above("accuracy in both formats", accuracy.min("format").astype(float), 0),
    ]


@_of_a_reader("CLK 7.2, Takeaway 6", "reasoning raises table attention in middle and late layers")
def reasoning_draws_attention_to_the_table(evidence: Evidence) -> list[Check]:
    """The table gets more attention during step-by-step reasoning than during a direct answer."""
    _, middle, late = _by_third(evidence["chain-of-thought"].data["gain_by_example"].sel(steps="all tokens"))
    return [above("gain in ratio, middle layers", middle, 0), above("late layers", late, 0)]


@_of_a_reader("CLK 7.2", "on the final answer the gain remains in the first 1 to 4 layers, and then reverses")
def reasoning_grounds_the_final_answer(evidence: Evidence) -> list[Check]:
    """After reasoning, the final answer attends more to the table in the first layers, and only in those."""
    gain = evidence["chain-of-thought"].data["gain_by_example"].sel(steps="final answer")
    first = over(gain, range(max(1, gain.sizes["layer"] // 8)))
    _, middle, late = _by_third(gain)
    return [
        above("gain in ratio, first eighth of layers", first, 0),
        below("middle and late layers", (middle + late) / 2, 0),
    ]


@claim("CLK 7.2, Table 3", "reasoning adds 4 to 13 points in Markdown", gate=question_gate)
def reasoning_helps(evidence: Evidence) -> list[Check]:
    """Step-by-step reasoning is more accurate than answering directly, also where both gave an answer."""
    data = evidence["chain-of-thought"].data
    if (cut := float((data["outcome"] == "cut off").mean("example").max())) > MOST_CUT_OFF:
        raise InconclusiveError(f"the token limit cut off {cut:.0%} of one style's responses")
    if (wordy := float((data["outcome"] == "in a sentence").mean("example").max())) > MOST_CUT_OFF:
        raise InconclusiveError(
            f"{wordy:.0%} of one style's responses hold the answer in a sentence, which is scored wrong"
        )
    right = data["accuracy_by_example"].astype(float)
    gain = right.sel(style="chain of thought", drop=True) - right.sel(style="direct", drop=True)
    answered = data["outcome"].isin(["right", "wrong"]).all("style")
    return [above("gain in accuracy", gain, 0), above("where both gave an answer", gain.where(answered), 0)]


def _shares_retrieval_heads(evidence: Evidence, ranking: str) -> list[Check]:
    data = evidence["retrieval-overlap"].data
    if ranking not in data["ranking"]:
        raise InconclusiveError(f"the ranking of {ranking} was not run")
    enough_tables(evidence, ranking.replace(" ", "-"))
    if above("their score", data["top_score_by_example"], 0.1).outcome != "holds":
        raise InconclusiveError("no heads are shown to retrieve in the needle test")
    own = data.sel(ranking=ranking)
    shared = stored_interval(own, "overlap")
    return [
        Check("share of top heads in common", shared, "above", 0.5),
        Check("less chance within the same layers", _scaled(shared, -float(own["layer_chance"])), "above", 0),
    ]


@claim(
    "CLK E.1, Figure 9",
    "the top 32 retrieval heads lie predominantly where the table's norm is high",
    gate=question_gate,
)
def retrieval_heads_carry_the_table(evidence: Evidence) -> list[Check]:
    """Most heads that copy from prose are also among those that write most from the table."""
    return _shares_retrieval_heads(evidence, "table heads")


@claim("CLK E.1 with CL 3.4", "not tested in either paper")
def retrieval_heads_are_movers(evidence: Evidence) -> list[Check]:
    """Most heads that copy from prose are also among those that move a cell to the answer."""
    return _shares_retrieval_heads(evidence, "mover heads")
