"""Run the mechanism test on more tables than a study has, or on mixed values, with only the runs that decide it."""

from pathlib import Path

import typer

import cellmech as cm
from cellmech.study.settings import PRESETS
from cellmech.tables.generator import Values
from cellmech.tasks.axes import Axis


def main(model: str, out: Path, axis: Axis, values: Values, tables: int, dtype: str = "float32") -> None:
    study = PRESETS["quick"]
    examples = cm.generate(tables, rows=study.rows, columns=study.columns, values=values)
    # Only typed columns have a meaning that a control must tell from their name.
    controls = (axis, values) == ("column", "typed")
    cm.find_mechanism(cm.load_model(model, dtype=dtype), examples, axis, question=False, controls=controls).save(out)


if __name__ == "__main__":
    typer.run(main)
