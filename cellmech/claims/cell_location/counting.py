"""CL's coordinates from counting delimiters (4, C.4 and C.5)."""

import xarray as xr

from cellmech.claims.common import over, third
from cellmech.claims.verdicts import Check, above, below, claim, measure
from cellmech.errors import InconclusiveError
from cellmech.results.saved_run import Evidence


def _r2(
    evidence: Evidence, axis: str, token: str, layers: range, format: str = "markdown", target: str = "index"
) -> tuple[xr.DataArray, xr.DataArray]:
    """Returns each table's R² over some layers, and its weight. The probes' own peak is never picked."""
    data = evidence[f"probes-{format}"].data.sel(axis=axis, token=token, target=target, drop=True)
    return over(data["r2_by_example"], layers), data["weight"]


def _readable(evidence: Evidence, axis: str, threshold: float, format: str = "markdown") -> list[Check]:
    r2, weight = _r2(evidence, axis, "cell", evidence.stages.locating, format)
    position = evidence[f"probes-{format}"].data["position_r2_by_example"].sel(axis=axis, token="cell", target="index")
    return [
        above(f"R² at cells in {format}, Stage II", r2, threshold, weight),
        above("less that of position alone", r2 - position, 0, weight),
    ]


def _shuffled(evidence: Evidence, axis: str) -> Check:
    r2, weight = _r2(evidence, axis, "cell", evidence.stages.locating, target="shuffled")
    return below("R² for shuffled labels", r2, 0.25, weight)


@claim("CL 4.1, Figure 6", "R² peaks at 0.95")
def columns_are_linearly_readable(evidence: Evidence) -> list[Check]:
    """A linear probe reads a cell's column index in Stage II."""
    return [*_readable(evidence, "column", 0.9), _shuffled(evidence, "column")]


@claim("CL 4.1, Figure 6", "R² peaks at 0.81")
def rows_are_linearly_readable(evidence: Evidence) -> list[Check]:
    """A linear probe reads a cell's row index in Stage II."""
    return [*_readable(evidence, "row", 0.75), _shuffled(evidence, "row")]


@claim("CL 4.1, Figure 6", "0.95 against 0.81, on Eq. 8's fractions", presupposes=columns_are_linearly_readable)
def columns_read_better_than_rows(evidence: Evidence) -> list[Check]:
    """Columns are read better than rows, even as raw indices, which have no cap."""
    column, _ = _r2(evidence, "column", "cell", evidence.stages.locating)
    row, _ = _r2(evidence, "row", "cell", evidence.stages.locating)
    return [above("column R² less row R², table by table", column - row, 0)]


def _step(evidence: Evidence, axis: str, pattern: str) -> xr.DataArray:
    steps = evidence["probes-markdown"].data["step_by_example"].sel(axis=axis, pattern=pattern, drop=True)
    return over(steps, evidence.stages.locating)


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
    across, within = _step(evidence, "row", "across rows"), _step(evidence, "row", "within a row")
    return [
        above("step at a new row (1 is exact)", across, 0.5),
        below("size of the step between cells", abs(within), 0.1),
    ]


@claim("CL 4.1, Figure 7", "readings drift as indices grow", presupposes=columns_are_linearly_readable)
def counting_drifts(evidence: Evidence) -> list[Check]:
    """The probes' errors are larger in the later rows and columns."""
    return [
        above(f"later less earlier {axis}s' error", _step(evidence, axis, "error growth"), 0)
        for axis in ("column", "row")
    ]


def _delimiters_lead(evidence: Evidence, format: str) -> Check:
    delimiter, weight = _r2(evidence, "column", "delimiter", third(evidence, 0), format)
    cell, _ = _r2(evidence, "column", "cell", third(evidence, 0), format)
    return above(f"delimiters' early R² less cells' in {format}", delimiter - cell, 0, weight)


@claim("CL 4.2, Figure 6", "R² passes 0.95 at once on delimiters, and after layer 14 on cells")
def delimiters_count_first(evidence: Evidence) -> list[Check]:
    """In early layers the column is readable at delimiters, and better than at cells."""
    r2, weight = _r2(evidence, "column", "delimiter", third(evidence, 0))
    return [
        above("R² at delimiters, first third of layers", r2, 0.9, weight),
        _delimiters_lead(evidence, "markdown"),
    ]


@claim("CL C.4, Figure 13", "R² passes 0.90 in every format, delimiters first")
def counting_survives_the_format(evidence: Evidence) -> list[Check]:
    """In CSV and HTML too, the column is readable, and at delimiters first."""
    checks = []
    for format in ("csv", "html"):
        checks += [*_readable(evidence, "column", 0.9, format), _delimiters_lead(evidence, format)]
    return checks


def _delimiter_heads_decide(evidence: Evidence, axis: str) -> list[Check]:
    data = evidence[f"{axis}-index-patching"].data
    if measure(data["margin_by_example"]).low <= 1:
        raise InconclusiveError("the model is not shown to prefer the right answer, by a logit, once it has moved")
    delimiter, cell = (data["loss_by_example"].sel(token=token, drop=True) for token in ("delimiter", "cell"))
    chosen, random = delimiter.sel(head_set="chosen"), delimiter.drop_sel(head_set="chosen").mean("head_set")
    return [
        above("margin lost to the delimiter heads", chosen, 0.25, data["weight"]),
        above("less that to the cell heads", chosen - cell.sel(head_set="chosen"), 0, data["weight"]),
        above("less that to random heads", chosen - random, 0, data["weight"]),
    ]


@claim("CL 4.2, Table 1", "an effect of 0.96 at delimiters, and 0.03 at cells")
def delimiter_heads_set_the_column(evidence: Evidence) -> list[Check]:
    """The column index that heads write at delimiters decides which cell is found."""
    return _delimiter_heads_decide(evidence, "column")


@claim("CL 4.2, Table 1", "an effect of 0.53 at delimiters, and 0.01 at cells")
def delimiter_heads_set_the_row(evidence: Evidence) -> list[Check]:
    """The row index that heads write at delimiters decides which cell is found."""
    return _delimiter_heads_decide(evidence, "row")


def _lost_to(evidence: Evidence, condition: str) -> xr.DataArray:
    right = evidence["noise"].data["accuracy_by_example"].astype(float)
    return (1 - right.sel(condition=condition, drop=True)).where(right.sel(condition="none", drop=True) == 1)


@claim("CL C.5, Table 3", "accuracy falls from 73% to 26%, but to 69% if they come after")
def extra_delimiters_break_the_lookup(evidence: Evidence) -> list[Check]:
    """Extra delimiters before the target lose many right answers, unlike filler or delimiters after it."""
    before = _lost_to(evidence, "delimiters before")
    return [
        above("right answers lost", before, 0.25),
        above("less those lost to filler", before - _lost_to(evidence, "filler before"), 0),
        above("less those lost to delimiters after", before - _lost_to(evidence, "delimiters after"), 0),
    ]


@claim("CL C.5, Table 3", "accuracy falls from 73% to 67% and 68%")
def filler_is_harmless(evidence: Evidence) -> list[Check]:
    """Filler that only lengthens the row loses few right answers."""
    return [
        below(f"right answers lost to {name}", _lost_to(evidence, name), 0.25)
        for name in ("filler before", "filler after")
    ]
