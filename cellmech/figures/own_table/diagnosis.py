"""An explanation in words: its plain lead, and then the evidence, of which each sentence reports a measurement."""

from typing import Any

import xarray as xr

from cellmech.figures.own_table.answer import (
    asked_index,
    at_values,
    cell_in_words,
    header_of,
    lead,
    named,
    place,
    text_of,
)
from cellmech.results.result import Head, Result
from cellmech.tasks.scoring import RIGHT_CELL

# A header must get this many times the runner-up's attention to count as ahead of it.
CLEAR_LEAD = 1.25
NAMED_HEADS = 3


def counted_text(result: Result) -> str:
    """Returns the part of the answer for which the cells' contributions are summed."""
    data = result.data
    return "".join(data["token_text"].to_numpy()[data["token_counted"].to_numpy()]).strip()


def _source(result: Result) -> str:
    notes = result.provenance
    if "contribution" not in result.data:
        return f"Source: it was not measured, because {notes['skipped']['contribution']}."
    added = result.data["contribution"].to_series().sort_values(ascending=False)
    first, second = (cell_in_words(result, cell) for cell in added.index[[0, 1]])
    sentence = (
        f"Source: {first} adds most to the model's score for its answer, {added.iloc[0]:.1f} logits; "
        f"next is {second}, with {added.iloc[1]:.1f}"
    )
    if notes["cell"] and tuple(notes["cell"]) not in added.index[:2]:
        sentence += f"; the asked cell adds {added[tuple(notes['cell'])]:.1f}"
    return f"{sentence}."


def binding_shares(result: Result, axis: str) -> xr.DataArray:
    """Returns each header's share of the asked name's attention to headers, over layers above 0, largest first."""
    total = result.data[f"{axis}_binding"].isel(layer=slice(1, None)).sum("layer")
    return (total / total.sum()).sortby(-total)


def _answered_index(result: Result, axis: str) -> int | None:
    """Returns the number of the row, or of the column, that holds a wrong answer."""
    sources = result.provenance["sources"]
    return dict(zip(("row", "column"), sources[0], strict=True))[axis] if sources else None


def _binding(result: Result, axis: str) -> str:
    if reason := result.provenance["skipped"].get(axis):
        return f"{axis.title()}: binding was not measured, because {reason}."
    shares, asked = binding_shares(result, axis).to_series(), asked_index(result, axis)
    other = shares.drop(asked).index[0]
    own, rival = (f"{named(header_of(result, axis, at))} ({shares[at]:.0%})" for at in (asked, other))
    opening = f"{axis.title()}: among {len(shares)} {axis} headers, the name in the question attends"
    if shares[asked] >= CLEAR_LEAD * shares[other]:
        return f"{opening} most to the right one, {own}; the runner-up is {rival}."
    if shares[other] < CLEAR_LEAD * shares[asked]:
        return f"{opening} about equally to the right one, {own}, and to {rival}."
    rank = shares.index.get_loc(asked) + 1
    if other == _answered_index(result, axis):
        return f"{opening} most to a wrong one, {rival}; {own} ranks {rank}."
    # Most heads favour the first header, and those that look like the name, whatever the model then answers.
    return (
        f"{axis.title()}: attention from the name in the question does not show how the {axis} was chosen. "
        f"It favours a header that the answer is not from, and {own} ranks {rank} of {len(shares)}."
    )


def most_attended(result: Result) -> tuple[tuple[int, int], int] | None:
    """Finds the value cell with the most attention over all layers, and the layer in which it gets the most."""
    if "attention" not in result.data:
        return None
    attention = at_values(result, "attention")
    if not attention.sum() > 0:
        return None
    row, column = attention.sum("layer").to_series().idxmax()
    return (row, column), int(attention.sel(row=row, column=column).idxmax("layer"))


def _attention(result: Result) -> str:
    if reason := result.provenance["skipped"].get("attention"):
        return f"Attention: it was not measured, because {reason}."
    if (found := most_attended(result)) is None:
        return "Attention: the table has no value cell to attend to."
    (top, layer), cell = found, result.provenance["cell"]
    total = at_values(result, "attention").sum("layer").to_series()
    asked = cell is not None and tuple(cell) == top
    sentence = (
        f"Attention: as the answer is written, {cell_in_words(result, top)} gets the most of {len(total)} value cells "
        f"({total[top] / total.sum():.0%} of theirs, peaking in layer {layer})"
    )
    if cell is not None and not asked and text_of(result, cell).strip():
        sentence += f"; the asked cell ranks {(total > total[tuple(cell)]).sum() + 1}"
    return f"{sentence}."


def _after(text: str) -> str:
    return f" after {named(text.strip())}" if text.strip() else ""


def _depth(result: Result) -> str:
    if reason := result.provenance["skipped"].get("lens"):
        return f"Depth: it was not measured, because {reason}."
    notes, last = result.provenance, result.provenance["model"]["layers"] - 1
    when = f"only in the last layer, {last}"
    if notes["appears"] < last:
        when = f"from layer {notes['appears']} to the last, {last}"
    token = named(notes["lens_tokens"][0]) + _after(notes["lens_after"])
    return f"Depth: {token} is the model's first choice {when}."


def smallest_push(result: Result) -> float:
    """Returns the push, in logits, under which a head is not named. Half precision alone moves a logit by about 0.1."""
    return 0.05 if result.provenance["model"]["dtype"] in ("float32", "float64") else 0.2


def pushing_heads(result: Result, sign: int) -> dict[Head, float]:
    """Finds the heads that push hardest towards the asked cell (1), or towards the rival (-1)."""
    pushes = (sign * result.data["push"]).to_series().nlargest(NAMED_HEADS)
    return {Head(*head): sign * push for head, push in pushes.items() if push >= smallest_push(result)}


def _heads(result: Result) -> str:
    notes = result.provenance
    if reason := notes["skipped"].get("heads"):
        return f"Heads: none was patched, because {reason}."
    contrast, wrong = notes["contrast"], bool(notes["sources"])
    name = named(text_of(result, contrast["rival"]))
    role = "the cell that the model chose" if wrong else "the strongest rival"
    right, other = map(named, contrast["tokens"])
    sentences = [
        f"Heads: against {role}, {name} ({place(result, contrast['rival'])}), the asked cell "
        f"{'leads' if contrast['lead'] >= 0 else 'trails'} by {abs(contrast['lead']):.2f} logits "
        f"(token {right} against {other}{_after(contrast['after'])})."
    ]
    if " " in contrast["tokens"]:
        sentences.append("One of these is a bare space, which other values may begin with too.")
    sides = [(1, "the asked cell"), (-1, "the wrong answer" if wrong else "the rival")]
    if wrong:
        sides.reverse()
    for sign, side in sides:
        heads = ", ".join(f"{head} ({push:+.2f})" for head, push in pushing_heads(result, sign).items())
        none = f"no head by {smallest_push(result)} logits or more"
        sentences.append(f"Pushing towards {side}: {heads or none}.")
    return " ".join(sentences)


def format_rows(result: Result) -> list[dict[str, Any]]:
    """Lists the formats tried, best first: right answers, and then by the probability of the asked cell's text."""
    names = ("response", "outcome", "probability", "tokens")
    frame = result.data[[f"format_{name}" for name in names]].to_dataframe().set_axis(names, axis=1)
    frame["right"] = frame["outcome"] == "exact"
    frame = frame.sort_values(["right", "probability"], ascending=False)
    return frame.reset_index().to_dict("records")


def _formats(result: Result) -> str:
    rows = [row for row in format_rows(result) if row["outcome"] != "too long"]
    if result.provenance["cell"] is None:
        return "Formats: " + ", ".join(f"{row['format']} gives {named(str(row['response']))}" for row in rows) + "."
    right = ", ".join(str(row["format"]) for row in rows if row["right"]) or "none"
    sentence = f"Formats: of {len(rows)} tried, the answer is exactly right in {right}."
    if "lens" in result.provenance["skipped"]:
        return sentence
    best = max(rows, key=lambda row: row["probability"])
    return f"{sentence} The asked cell's text is likeliest in {best['format']} (probability {best['probability']:.2g})."


def _scope(result: Result) -> str:
    notes = result.provenance
    sentences = ["Logits are the points by which a model scores each piece of text that it could write next."]
    sentences.append("This is one prompt, so nothing here has an interval, and attention alone shows no cause.")
    if notes["cell"] is None:
        sentences.append("Rows, columns and heads are examined only for a named cell.")
    elif notes["outcome"] not in RIGHT_CELL:
        sentences.append("`cellmech audit` asks for every cell, and tests whether another layout helps.")
    return " ".join(sentences)


def diagnose(result: Result) -> dict[str, str]:
    """Writes the plain lead, and then a finding for each thing that was measured."""
    findings, lookup = {"answer": lead(result)}, result.provenance["cell"] is not None
    if "contribution" in result.data or "contribution" in result.provenance["skipped"]:
        findings["source"] = _source(result)
    # Attention is the weaker guide to the answer's cell, so it is put into words only for want of the other.
    if "contribution" not in result.data:
        findings["attention"] = _attention(result)
    if lookup:
        findings |= {axis: _binding(result, axis) for axis in ("row", "column")}
    findings["depth"] = _depth(result)
    if lookup:
        findings["heads"] = _heads(result)
    if "format_outcome" in result.data:
        findings["formats"] = _formats(result)
    return findings | {"scope": _scope(result)}
