"""Test a prediction that follows from the mechanism. It was written here before any trained model ran it.

Another column of each table gets new values under its old header. In the *twin* table they are of the asked column's
kind, and in the *control* table of a kind that the table lacks. The prediction is:

1. A model whose typed columns are found by meaning, alone or in a mix, is right less often on the twins than on the
   controls: the whole 95% interval of the difference lies above 0.
2. More than half of the answers that it loses so are the twin column's cell in the asked row.
3. A model whose columns are found by name or by position alone loses less than 10 points.

A model whose mechanism is unclear predicts nothing.
"""

from dataclasses import replace
from pathlib import Path
from random import Random

import typer

import cellmech as cm
from cellmech.engine.backends.adapter import Model
from cellmech.tables.generator import pool
from cellmech.tasks.lookup import Lookup

SEED = 7


def with_other_values(example: Lookup, twin: bool) -> Lookup:
    """Gives one column beside the asked one new values. Twin and control change the same column."""
    table, (_, asked) = example.table, example.cell
    random, kinds = Random(f"twins {example.id}"), pool()["categories"]
    changed = random.choice([column for column in table.value_columns if column != asked])
    absent = random.choice(sorted(kinds.keys() - set(table.header)))
    present = {cell for row in table.rows for cell in row}
    unused = [value for value in kinds[table.header[asked] if twin else absent] if value not in present]
    values = random.sample(unused, len(table.rows))
    rows = [(*row[:changed], value, *row[changed + 1 :]) for row, value in zip(table.rows, values, strict=True)]
    return replace(example, table=cm.Table(table.header, rows))


def measure(model: Model, tables: int) -> cm.Result:
    """Measures the accuracy on both sets, and marks each answer that is the changed column's cell in the asked row."""
    examples = cm.generate(tables, rows=(4, 5), columns=(4, 5), seed=SEED)
    sets = {name: [with_other_values(one, name == "twin") for one in examples] for name in ("control", "twin")}
    result = cm.measure_accuracy(model, sets)
    new_cells = {}
    for name, changed in sets.items():
        for before, after in zip(examples, changed, strict=True):
            row, _ = before.cell
            (new_cells[f"{name}/{after.id}"],) = set(after.table.rows[row]) - set(before.table.rows[row])
    responses = result.data["response"]
    expected = responses.copy(data=[new_cells[name] for name in responses["example"].values])
    result.data["from_changed_column"] = responses.str.strip() == expected
    return result


def main(model: str, out: Path, tables: int = 60, dtype: str = "float32") -> None:
    measure(cm.load_model(model, dtype=dtype), tables).save(out)


if __name__ == "__main__":
    typer.run(main)
