"""Where does attention go on one question, cell by cell and step by step? (CLK Figure 1)"""

import numpy as np
import xarray as xr

from cellmech.analyses.questions.observing import begin, observe, storable
from cellmech.engine.backends.adapter import Model
from cellmech.results.result import Result
from cellmech.tables.formats import Format
from cellmech.tables.marked import HEADER
from cellmech.tasks.benchmarks import Question
from cellmech.tasks.lookup import Lookup
from cellmech.tasks.questions import LIMITS, SEGMENTS, Limits, pose


def follow_attention(
    model: Model,
    question: Question | Lookup,
    *,
    format: str | Format = "markdown",
    reasoning: bool = False,
    limits: Limits = LIMITS,
) -> Result:
    """Follow one question, as in CLK's Figure 1: `attention` on the table's grid by layer and step, and `ratio` at
    every step. Row -1 is the header. A long response has grids for evenly spaced steps only.
    """
    analysis = begin(model, "attention-case", format=format, reasoning=reasoning, limits=limits)
    posed = pose(question, format, reasoning, limits)
    (records,) = observe(analysis, [posed], reads="attention")
    (row,), table = records.rows, posed.question.table
    assert table is not None
    grid = {"row": range(HEADER, len(table.rows)), "column": range(len(table.header))}
    attention = np.zeros((*row["step_cells"].shape[:2], *map(len, grid.values())), np.float32)
    attention[..., row["cells"][:, 0] - HEADER, row["cells"][:, 1]] = row["step_cells"]
    steps = range(len(row["written"]))
    texts = [[storable(text) for text in line] for line in (table.header, *table.rows)]
    variables = {
        "attention": xr.DataArray(attention, {"layer": analysis.layers, "drawn_step": row["sampled"], **grid}),
        "ratio": xr.DataArray(row["ratio"], {"layer": analysis.layers, "step": steps, "segment": [*SEGMENTS]}),
        "written": xr.DataArray(row["written"], {"step": steps}),
        "text": xr.DataArray(texts, grid),
        "response": records.stack("response"),
        "outcome": records.stack("outcome"),
    }
    asked = posed.question
    return analysis.result(variables, question=asked.question, answers=asked.answers, cell=posed.cell)
