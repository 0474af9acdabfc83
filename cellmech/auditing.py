"""Audit a whole sheet. Every mistake that needs no model is found before torch is imported."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cellmech.analyses.own_table.audit_plan import MOST_CELLS, Plan, plan_audit
from cellmech.arguments import count, whole_number
from cellmech.errors import InputError
from cellmech.files import write_text
from cellmech.tables.formats import Format
from cellmech.tables.layouts import LAYOUTS, find_layout
from cellmech.tables.own_sheet import given_table
from cellmech.tables.table import Table
from cellmech.tasks.own_prompt import read_template

if TYPE_CHECKING:
    from pandas import DataFrame

    from cellmech.engine.backends.adapter import Model
    from cellmech.results.result import Result

DEFAULT_CELLS = 500


@dataclass(frozen=True, repr=False)
class Audit:
    """An audit shows as its page in Jupyter. `Audit(cm.load_result(path))` redraws a saved result."""

    result: "Result"

    @property
    def accuracy(self) -> float:
        """This is the share of exact answers in the user's own layout, or NaN if that could not be asked."""
        return float(self.result.data["accuracy"].sel(layout=self.result.settings["format"]))

    @property
    def advice(self) -> str:
        """This says in one sentence which layout is shown to help and by how much, or that none is."""
        from cellmech.figures.own_table.audit_words import advice

        return advice(self.result)

    @property
    def patterns(self) -> list[str]:
        """This has a sentence for each pattern among the misread cells that a test supports, the surest first."""
        from cellmech.figures.own_table.audit_words import patterns

        return patterns(self.result)

    def to_html(self) -> str:
        from cellmech.figures.own_table.audit import audit_page

        return audit_page(self.result)

    def save(self, path: str | Path) -> None:
        """Save the audit as one page that needs no network. `result.save` stores the numbers."""
        write_text(path, self.to_html())

    def __repr__(self) -> str:
        from cellmech.figures.own_table.audit_summary import audit_text

        return audit_text(self.result)

    def _repr_html_(self) -> str:
        from cellmech.figures.pages import framed

        return framed(self.to_html(), "Audit", height=52)


@dataclass(frozen=True)
class Request:
    """A request is an audit's arguments, checked. Its first layout is the user's own."""

    table: Table
    plan: Plan
    layouts: list[str | Format]
    template: str | None
    chat: bool
    seed: int
    source: dict[str, Any]

    def run(self, model: "Model", loading: Mapping[str, Any] | None = None) -> Audit:
        """Make the audit. `loading` has any options that a command would need to load the model again."""
        from cellmech.analyses.own_table.audit import audit_sheet

        source = self.source | {"loading": dict(loading or {})}
        return Audit(
            audit_sheet(model, self.table, self.plan, self.layouts, self.template, self.chat, self.seed, source)
        )


def _listed_layouts(own: str | Format, others: Iterable[str | Format] | None) -> list[str | Format]:
    if others is None:
        others = LAYOUTS
    elif isinstance(others, str | Format):
        others = [others]
    named: dict[str, str | Format] = {}
    for layout in map(find_layout, [own, *others]):
        if named.setdefault(str(layout), layout) != layout:
            raise InputError(f"Two layouts are called {str(layout)!r}. Give your own another name.")
    return list(named.values())


def request(
    table: "Table | str | os.PathLike[str] | DataFrame",
    format: str | Format,
    layouts: Iterable[str | Format] | None,
    template: str | os.PathLike[str] | None,
    chat: bool,
    cells: int,
    seed: int,
    **reading: Any,
) -> Request:
    """Check an audit's arguments, read its sheet and choose the cells to ask for."""
    listed = _listed_layouts(format, layouts)
    wording = None if template is None else read_template(template)
    cells, seed = count("The number of cells", cells, MOST_CELLS), whole_number("The seed", seed)
    sheet = given_table(table, **reading)
    source = {
        "file": os.fspath(table) if isinstance(table, str | os.PathLike) else None,
        "reading": {option: value for option, value in reading.items() if value is not None},
    }
    return Request(sheet, plan_audit(sheet, cells, seed), listed, wording, bool(chat), seed, source)


def audit(
    model: "Model",
    table: "Table | str | os.PathLike[str] | DataFrame",
    *,
    format: str | Format = "markdown",
    layouts: Iterable[str | Format] | None = None,
    template: str | os.PathLike[str] | None = None,
    chat: bool = False,
    cells: int = DEFAULT_CELLS,
    seed: int = 0,
    **reading: Any,
) -> Audit:
    """Ask the model for every value cell of a sheet, find patterns in what it misreads, and test other layouts.

    `format` is the layout that you use, and `layouts` those to try beside it, by default all. `template` is your own
    prompt, or a file with it, which holds `{table}`, `{row}` and `{column}`. A sheet with more than `cells` cells is
    sampled. `reading` takes the options of `read_table`, such as `key` and `sheet`.

    In `.result.data`, `outcome`, `response` and `expected` are by layout, row and column, and `accuracy` by layout.
    """
    return request(table, format, layouts, template, chat, cells, seed, **reading).run(model)
