"""CL's coordinates from counting delimiters (4, C.4 and C.5)."""

import numpy as np
import xarray as xr

from cellmech.claims.common import best_on_other_half, listed, placed_stages, within
from cellmech.claims.verdicts import Check, above, below, claim, require
from cellmech.errors import NotRunError
from cellmech.results.saved_run import Evidence

# Two exact readings differ by rounding alone, so a lead in R², or a growth in error, must exceed this.
LEAST_DIFFERENCE = 0.05
READABLE = {"column": 0.9, "row": 0.75}


def _probe(evidence: Evidence, axis: str, token: str, format: str = "markdown", target: str = "index") -> xr.Dataset:
    return evidence[f"probes-{format}"].data.sel(axis=axis, token=token, target=target, drop=True)


def _peak(evidence: Evidence, axis: str, format: str = "markdown") -> xr.DataArray:
    """Picks, for each table, the layer at which the other tables' cells are read best.

    The candidates are all that Stage II reads and writes. If it is empty, that leaves the input of Stage III.
    """
    cells = _probe(evidence, axis, "cell", format)
    candidates = within(cells["r2_by_example"], placed_stages(evidence).located)
    return best_on_other_half(candidates, "layer", cells["weight"])


def _readable(evidence: Evidence, axis: str, format: str = "markdown") -> list[Check]:
    cells, peak = _probe(evidence, axis, "cell", format), _peak(evidence, axis, format)
    r2, weight = cells["r2_by_example"].sel(layer=peak), cells["weight"]
    return [
        above(f"R² at cells in {format}, at layer {listed(peak)}", r2, READABLE[axis], weight),
        above("less that of position alone", r2 - cells["position_r2_by_example"], 0, weight),
    ]


def _shuffled(evidence: Evidence, axis: str) -> Check:
    shuffled = _probe(evidence, axis, "cell", target="shuffled")
    r2 = shuffled["r2_by_example"].sel(layer=_peak(evidence, axis))
    return below("R² for shuffled labels", r2, 0.25, shuffled["weight"])


@claim("CL 4.1, Figure 6", "R² peaks at 0.95")
def columns_are_linearly_readable(evidence: Evidence) -> list[Check]:
    """A linear probe reads a cell's column index in Stage II."""
    return [*_readable(evidence, "column"), _shuffled(evidence, "column")]


@claim("CL 4.1, Figure 6", "R² peaks at 0.81")
def rows_are_linearly_readable(evidence: Evidence) -> list[Check]:
    """A linear probe reads a cell's row index in Stage II."""
    return [*_readable(evidence, "row"), _shuffled(evidence, "row")]


@claim("CL 4.1, Figure 6", "0.95 against 0.81, on Eq. 8's fractions", presupposes=columns_are_linearly_readable)
def columns_read_better_than_rows(evidence: Evidence) -> list[Check]:
    """Columns are read better than rows, even as raw indices, which have no cap."""
    column = _probe(evidence, "column", "cell")["r2_by_example"].sel(layer=_peak(evidence, "column"))
    row = _probe(evidence, "row", "cell")["r2_by_example"].sel(layer=_peak(evidence, "row"))
    return [above("column R² less row R², table by table", column - row, LEAST_DIFFERENCE)]


def _step(evidence: Evidence, axis: str, pattern: str) -> xr.DataArray:
    steps = evidence["probes-markdown"].data["step_by_example"].sel(axis=axis, pattern=pattern, drop=True)
    return steps.sel(layer=_peak(evidence, axis))


@claim("CL 4.1, Figure 7a", "the read column climbs along a row, and resets at its end")
def columns_draw_a_sawtooth(evidence: Evidence) -> list[Check]:
    """The column that is read climbs from cell to cell, and falls back at each new row."""
    return [
        above("step between value cells (1 is exact)", _step(evidence, "column", "within a row"), 0.5),
        below("step at a new row, in table widths", _step(evidence, "column", "across rows"), -0.5),
    ]


@claim("CL 4.1, Figure 7b", "the read row is flat along a row, and steps at its end")
def rows_draw_a_staircase(evidence: Evidence) -> list[Check]:
    """The row that is read steps up at each new row, and not within one."""
    across, along = _step(evidence, "row", "across rows"), _step(evidence, "row", "within a row")
    return [
        above("step at a new row (1 is exact)", across, 0.5),
        below("size of the step between cells", abs(along), 0.1),
    ]


@claim("CL 4.1, Figure 7", "readings drift as indices grow", presupposes=columns_are_linearly_readable)
def counting_drifts(evidence: Evidence) -> list[Check]:
    """The probes' errors are larger in the later rows and columns."""
    return [
        above(f"later less earlier {axis}s' error", _step(evidence, axis, "error growth"), LEAST_DIFFERENCE)
        for axis in ("column", "row")
    ]


def _delimiters_lead(evidence: Evidence, format: str) -> list[Check]:
    """Checks that at some layer the column is read at delimiters, and better than it has yet been at cells."""
    delimiters, cells = (_probe(evidence, "column", token, format) for token in ("delimiter", "cell"))
    r2, weight = delimiters["r2_by_example"], delimiters["weight"]
    lead = r2 - cells["r2_by_example"].reduce(np.maximum.accumulate, "layer")
    room = xr.concat([r2 - READABLE["column"], lead - LEAST_DIFFERENCE], "check")
    layer = best_on_other_half(room, "layer", weight)
    r2, lead = r2.sel(layer=layer), lead.sel(layer=layer)
    return [
        above(f"R² at delimiters in {format}, at layer {listed(layer)}", r2, READABLE["column"], weight),
        above("less the best at cells up to there", lead, LEAST_DIFFERENCE, weight),
        above("less that of position alone", r2 - delimiters["position_r2_by_example"], 0, weight),
    ]


@claim("CL 4.2, Figure 6", "R² passes 0.95 at once on delimiters, and after layer 14 on cells")
def delimiters_count_first(evidence: Evidence) -> list[Check]:
    """The column is readable at delimiters in an earlier layer than at cells."""
    return _delimiters_lead(evidence, "markdown")


@claim("CL C.4, Figure 13", "R² passes 0.90 in every format, delimiters first")
def counting_survives_the_format(evidence: Evidence) -> list[Check]:
    """In CSV and HTML too, the column is readable, and at delimiters first."""
    checks = []
    for format in ("csv", "html"):
        checks += [*_readable(evidence, "column", format), *_delimiters_lead(evidence, format)]
    return checks


def _margin_lost(evidence: Evidence, axis: str) -> tuple[xr.DataArray, xr.DataArray, xr.DataArray]:
    """Returns the loss by site and head set, its weight, and the site at which the delimiter heads do most.

    A line break is a delimiter too, and a head that counts delimiters may hand its count to the cell itself. So
    every site but the cell heads' is a candidate.
    """
    name = f"{axis}-index-patching"
    data = evidence[name].data
    margin = above("margin of the right answer", data["margin_by_example"], 1)
    require(margin, "the model is not shown to prefer the right answer, by a logit, once it has moved")
    if "sites" not in evidence[name].settings:
        raise NotRunError(name, f"{name} was not run at every site")
    loss, weight = data["loss_by_example"], data["weight"]
    candidates = loss.sel(head_set="chosen", drop=True).drop_sel(token="cell")
    return loss, weight, best_on_other_half(candidates, "token", weight)


def _delimiter_heads_decide(evidence: Evidence, axis: str) -> list[Check]:
    loss, weight, site = _margin_lost(evidence, axis)
    chosen = loss.sel(token=site).sel(head_set="chosen", drop=True)
    random = loss.sel(token=site).drop_sel(head_set="chosen").mean("head_set")
    return [
        above(f"margin lost to the delimiter heads (site: {listed(site)})", chosen, 0.25, weight),
        above("less that to random heads", chosen - random, 0, weight),
    ]


@claim("CL 4.2, Table 1", "an effect of 0.96")
def delimiter_heads_set_the_column(evidence: Evidence) -> list[Check]:
    """The heads that hold the column index at delimiters decide which cell is found."""
    return _delimiter_heads_decide(evidence, "column")


@claim("CL 4.2, Table 1", "an effect of 0.53")
def delimiter_heads_set_the_row(evidence: Evidence) -> list[Check]:
    """The heads that hold the row index at delimiters, or at line breaks, decide which cell is found."""
    return _delimiter_heads_decide(evidence, "row")


@claim("CL 4.2, Table 1", "0.96 against 0.03 for columns, and 0.53 against 0.01 for rows")
def delimiter_heads_outweigh_cell_heads(evidence: Evidence) -> list[Check]:
    """Patching the delimiter heads does far more than patching the heads that hold the index at cells."""
    checks = []
    for axis in ("column", "row"):
        loss, weight, site = _margin_lost(evidence, axis)
        chosen = loss.sel(head_set="chosen", drop=True)
        lead = chosen.sel(token=site) - chosen.sel(token="cell", drop=True)
        checks.append(above(f"margin lost to the {axis}'s delimiter heads, less its cell heads'", lead, 0.25, weight))
    return checks


def _lost_to(evidence: Evidence, condition: str) -> xr.DataArray:
    right = evidence["noise"].data["accuracy_by_example"].astype(float)
    return (1 - right.sel(condition=condition, drop=True)).where(right.sel(condition="none", drop=True) == 1)


@claim("CL C.5, Table 3", "accuracy falls from 73% to 26%, but to 69% if they come after")
def extra_delimiters_break_the_lookup(evidence: Evidence) -> list[Check]:
    """Extra delimiters before the target lose many right answers, unlike filler or delimiters after it."""
    before = _lost_to(evidence, "delimiters before")
    return [
        above("right answers lost", before, 0.25, share=True),
        above("less those lost to filler", before - _lost_to(evidence, "filler before"), 0),
        above("less those lost to delimiters after", before - _lost_to(evidence, "delimiters after"), 0),
    ]


@claim("CL C.5, Table 3", "accuracy falls from 73% to 67% and 68%")
def filler_is_harmless(evidence: Evidence) -> list[Check]:
    """Filler that only lengthens the row loses few right answers."""
    return [
        below(f"right answers lost to {name}", _lost_to(evidence, name), 0.25, share=True)
        for name in ("filler before", "filler after")
    ]
