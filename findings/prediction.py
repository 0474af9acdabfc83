"""Judge the prediction of twins.py, on the answers that it stored."""

from dataclasses import dataclass

import xarray as xr

import cellmech as cm
from cellmech.results.intervals import Interval, interval

SMALL_LOSS = 0.1


@dataclass(frozen=True)
class TwinTest:
    tables: int
    control: Interval
    twin: Interval
    loss: Interval
    """The accuracy on the controls less that on the twins, table by table."""
    lost: int
    """How many lookups are right in the control and wrong in the twin."""
    lost_to_twin: int
    """How many of those are answered with the twin column's cell."""

    def verdict(self, how: str) -> str:
        """Says whether the prediction held, for a model whose columns are found by `how`."""
        if how in ("meaning", "a mix of name and meaning"):
            first, second = self.loss.low > 0, self.lost_to_twin > self.lost / 2
            return f"1 {_held(first)}, 2 {_held(second)}"
        if how in ("name", "position"):
            return f"3 {_held(self.loss.value < SMALL_LOSS)}"
        return "none applies"


def _held(is_true: bool) -> str:
    return "held" if is_true else "did not hold"


def _of_set(values: xr.DataArray, name: str) -> xr.DataArray:
    """Takes one set's examples, and labels them so that a twin and its control are one table."""
    own = values.isel(example=values["example"].str.startswith(f"{name}/"))
    ids = [example.partition("/")[2] for example in own["example"].values]
    return own.assign_coords(example=ids, table=("example", ids))


def twin_test(result: cm.Result) -> TwinTest:
    control, twin = (_of_set(result.data["outcome"] == "exact", name) for name in ("control", "twin"))
    lost = control & ~twin
    return TwinTest(
        len(control),
        interval(control, share=True),
        interval(twin, share=True),
        interval(control.astype(float) - twin, share=False),
        int(lost.sum()),
        int((lost & _of_set(result.data["from_changed_column"], "twin")).sum()),
    )
