"""An explanation in plain words. Each sentence reports a measurement, and none gives a cause for it."""

from collections.abc import Sequence
from typing import Any

import xarray as xr

from cellmech.results.result import Head, Result
from cellmech.tables.marked import HEADER
from cellmech.tables.names import quoted

# A header must get this many times the runner-up's attention to count as ahead of it.
CLEAR_LEAD = 1.25
NAMED_HEADS = 3

_VERDICTS = {
    "exact": "Right",
    "right but for case": "Right but for case or spacing",
    "right in another form": "Right cell, in another form",
    "start of the cell": "Incomplete, only the start of the cell",
    "cell and more": "Not exact, the cell's text among other words",
    "cut off": "Cut off",
    "no answer": "No answer",
    "wrong row": "Wrong row, right column",
    "wrong column": "Wrong column, right row",
    "wrong row and column": "Wrong row and wrong column",
    "row header": "Wrong, a row's name",
    "column header": "Wrong, a column's header",
    "not in table": "Wrong, matches no cell",
    "not judged": "Not judged, since free text names no cell",
    "too long": "Not asked, too long",
}


def verdict(outcome: str) -> str:
    """Puts an answer's outcome into the words that a reader sees."""
    return _VERDICTS[outcome]


def text_of(result: Result, cell: Sequence[int]) -> str:
    """Returns the text of the cell at (row, column)."""
    return str(result.data["text"].sel(row=cell[0], column=cell[1]).item())


def header_of(result: Result, axis: str, index: int) -> str:
    """Returns a row's name or a column's header."""
    return text_of(result, (index, result.provenance["key"]) if axis == "row" else (HEADER, index))


def _place(result: Result, cell: Sequence[int]) -> str:
    row, column = quoted(header_of(result, "row", cell[0])), quoted(header_of(result, "column", cell[1]))
    return f"row {row}, column {column}"


def asked_index(result: Result, axis: str) -> int:
    """Returns the number of the row, or of the column, that was asked for."""
    row, column = result.provenance["cell"]
    return column if axis == "column" else row


def _other_cells(count: int) -> str:
    return "1 other cell" if count == 1 else f"{count} other cells"


def _answer(result: Result) -> str:
    notes, said = result.provenance, str(result.data["response"].item())
    sentence = f"{verdict(notes['outcome'])}: the model answered {quoted(said) if said else 'nothing'}"
    if notes["outcome"] == "cut off":
        sentence += f" and had not ended its line after {notes['answer_limit']} tokens"
    if sources := notes["sources"]:
        sentence += f", which is in {_place(result, sources[0])}"
        if others := len(sources) - 1:
            sentence += f" and in {_other_cells(others)}"
    if (cell := notes["cell"]) is None:
        return f"{sentence}."
    right = text_of(result, cell).strip()
    content = f"holds {quoted(right)}" if right else "is empty"
    sentence += f". The asked cell ({_place(result, cell)}) {content}."
    if notes["outcome"] == "start of the cell" and "\n" in right:
        sentence += " Only the answer's first line is read."
    twins = sum(text.strip() == right for text in _values(result, "text").to_numpy().ravel()) - 1
    if twins and notes["outcome"] in ("exact", "right but for case"):
        sentence += f" The answer would also match {_other_cells(twins)}."
    return sentence


def binding_shares(result: Result, axis: str) -> xr.DataArray:
    """Returns each header's share of the asked name's attention to headers, over layers above 0, largest first."""
    total = result.data[f"{axis}_binding"].isel(layer=slice(1, None)).sum("layer")
    return (total / total.sum()).sortby(-total)


def _binding(result: Result, axis: str) -> str:
    if reason := result.provenance["skipped"].get(axis):
        return f"{axis.title()}: binding was not measured, because {reason}."
    shares, asked = binding_shares(result, axis).to_series(), asked_index(result, axis)
    other = shares.drop(asked).index[0]
    own, rival = (f"{quoted(header_of(result, axis, at))} ({shares[at]:.0%})" for at in (asked, other))
    opening = f"{axis.title()}: among {len(shares)} {axis} headers, the name in the question attends"
    if shares[asked] >= CLEAR_LEAD * shares[other]:
        return f"{opening} most to the right one, {own}; the runner-up is {rival}."
    if shares[other] >= CLEAR_LEAD * shares[asked]:
        return f"{opening} most to a wrong one, {rival}; {own} ranks {shares.index.get_loc(asked) + 1}."
    return f"{opening} about equally to the right one, {own}, and to {rival}."


def _values(result: Result, name: str) -> xr.DataArray:
    """Returns a variable at the value cells alone, without the headers and the rows' names."""
    return result.data[name].drop_sel(row=HEADER, column=result.provenance["key"])


def most_attended(result: Result) -> tuple[tuple[int, int], int] | None:
    """Finds the value cell with the most attention over all layers, and the layer in which it gets the most."""
    if "attention" not in result.data:
        return None
    attention = _values(result, "attention")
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
    total = _values(result, "attention").sum("layer").to_series()
    asked = cell is not None and tuple(cell) == top
    name = "the asked cell" if asked else f"{quoted(text_of(result, top))} ({_place(result, top)})"
    sentence = (
        f"Attention: as the answer is written, {name} gets the most of {len(total)} value cells "
        f"({total[top] / total.sum():.0%} of theirs, peaking in layer {layer})"
    )
    if cell is not None and not asked and text_of(result, cell).strip():
        sentence += f"; the asked cell ranks {(total > total[tuple(cell)]).sum() + 1}"
    return f"{sentence}."


def _after(text: str) -> str:
    return f" after {quoted(text.strip())}" if text.strip() else ""


def _depth(result: Result) -> str:
    if reason := result.provenance["skipped"].get("lens"):
        return f"Depth: it was not measured, because {reason}."
    notes, last = result.provenance, result.provenance["model"]["layers"] - 1
    when = f"only in the last layer, {last}"
    if notes["appears"] < last:
        when = f"from layer {notes['appears']} to the last, {last}"
    token = quoted(notes["lens_tokens"][0]) + _after(notes["lens_after"])
    return f"Depth: the answer's token {token} is the logit lens's first choice {when}."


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
    name = quoted(text_of(result, contrast["rival"]))
    role = "the cell that the model chose" if wrong else "the strongest rival"
    right, other = map(quoted, contrast["tokens"])
    sentences = [
        f"Heads: against {role}, {name} ({_place(result, contrast['rival'])}), the asked cell "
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
        return "Formats: " + ", ".join(f"{row['format']} gives {quoted(str(row['response']))}" for row in rows) + "."
    right = ", ".join(str(row["format"]) for row in rows if row["right"]) or "none"
    sentence = f"Formats: of {len(rows)} tried, the answer is exactly right in {right}."
    if "lens" in result.provenance["skipped"]:
        return sentence
    best = max(rows, key=lambda row: row["probability"])
    return f"{sentence} The asked cell's text is likeliest in {best['format']} (probability {best['probability']:.2g})."


def diagnose(result: Result) -> dict[str, str]:
    """Writes a finding for each thing that was measured, the answer first."""
    findings, lookup = {"answer": _answer(result)}, result.provenance["cell"] is not None
    if lookup:
        findings |= {axis: _binding(result, axis) for axis in ("row", "column")}
    findings |= {"attention": _attention(result), "depth": _depth(result)}
    if lookup:
        findings["heads"] = _heads(result)
    if "format_outcome" in result.data:
        findings["formats"] = _formats(result)
    scope = "This is one prompt, so nothing here has an interval, and attention alone shows no cause."
    if not lookup:
        scope += " Binding and heads need a row and a column."
    return findings | {"scope": scope}
