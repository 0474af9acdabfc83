"""What each head and MLP writes to the logit difference."""

import plotly.graph_objects as go
import xarray as xr

from cellmech.figures.charts import View, bars, heatmap, in_words, level
from cellmech.figures.rankings import best_heads, strongest
from cellmech.results.intervals import estimate
from cellmech.results.result import Result

PROMPTS = {"clean": "on the clean prompt", "corrupt": "on the corrupt prompt", "difference": "clean minus corrupt"}


def _by_layer(result: Result, title: str) -> go.Figure:
    by_example = {"heads": result.data["written_by_example"].sum("head"), "MLP": result.data["mlp_written_by_example"]}
    series = {name: xr.Dataset(estimate("written", values, share=False)) for name, values in by_example.items()}
    return bars(series, "written", title, "logits").update_xaxes(title_text="layer")


def _figures(result: Result) -> dict[str, go.Figure]:
    data, what = result.data, f"to the logit difference, {PROMPTS[result.settings['prompt']]}"
    totals = data if data["total"].sel(part="cap") else data.drop_sel(part="cap")
    parts = bars({"total": totals}, "total", f"What each kind of part writes {what}", "logits")
    return {
        "heads": heatmap(data, "written", "head", "layer", f"What each head writes {what}"),
        "strongest": strongest(result, f"The heads that write most {what}", "logits"),
        "layers": _by_layer(result, f"What each layer writes {what}"),
        "parts": level(parts, float(data["logit_diff"]), "their sum"),
    }


def _finding(result: Result) -> str:
    heads, mlps = (in_words(result.data.sel(part=part), "total") for part in ("heads", "MLPs"))
    whole = in_words(result.data, "logit_diff")
    return f"Of a logit difference of {whole}, heads write {heads} and MLPs {mlps}. {best_heads(result, 'part')}"


VIEWS = {
    "logit-attribution": View(
        _figures,
        "Each part's output at the last token is read through the final norm and the unembedding, in logits. The parts "
        "sum to the answer's logit minus the foil's. What a head does through later heads or MLPs counts as theirs.",
        _finding,
    )
}
