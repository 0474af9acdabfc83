"""Ask for a sheet's cells in every layout, and say what goes wrong and what helps."""

import sys
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import NamedTuple

import numpy as np
import xarray as xr
from tqdm.auto import tqdm

from cellmech.analyses.lookups.answering import ask
from cellmech.analyses.mapping import Analysis
from cellmech.analyses.own_table.answer import Cell, as_written
from cellmech.analyses.own_table.attempt import MAX_TOKENS, answer_limit, read_answer
from cellmech.analyses.own_table.audit_advice import advise
from cellmech.analyses.own_table.audit_patterns import find_patterns
from cellmech.analyses.own_table.audit_plan import MOST_TOKENS, Plan
from cellmech.analyses.questions.observing import storable
from cellmech.engine.backends.adapter import Model
from cellmech.engine.runner import Runner
from cellmech.engine.shared_prefix import answer_prompts
from cellmech.errors import CellmechWarning, Excluded, InputError
from cellmech.results.audit_outcomes import NOT_ASKED, ROW_OR_COLUMN, SEVERAL_LINES, TOO_LONG, UNSCORED, is_misread
from cellmech.results.intervals import estimate
from cellmech.results.result import Result
from cellmech.tables.formats import Format
from cellmech.tables.marked import HEADER
from cellmech.tables.own_sheet import MAX_CELLS, MAX_CHARACTERS, sizes
from cellmech.tables.table import Table
from cellmech.tasks.lookup import Lookup
from cellmech.tasks.own_prompt import cell_lookup


class _Answer(NamedTuple):
    outcome: str
    said: str = ""
    sources: tuple[Cell, ...] = ()


def _placed(answer: _Answer, cell: Cell) -> _Answer:
    """Put a wrong answer's sources in order, the nearest in line with `cell` first, and say if they leave a doubt."""

    def distance(source: Cell) -> tuple[bool, int]:
        down, across = abs(source[0] - cell[0]), abs(source[1] - cell[1])
        return bool(down and across), down + across

    in_doubt = answer.outcome == "wrong row" and any(row == cell[0] for row, _ in answer.sources)
    return _Answer(
        ROW_OR_COLUMN if in_doubt else answer.outcome, answer.said, tuple(sorted(answer.sources, key=distance))
    )


@dataclass
class _Trial:
    """A trial is the sheet in one layout. It has the tokens of its longest prompt, the most that a prompt `needed`
    with its answer, and the first of its prompts.
    """

    tokens: int = 0
    needed: int = 0
    prompt: str = ""
    answers: dict[Cell, _Answer] = field(default_factory=dict)


@dataclass(frozen=True)
class _Examiner:
    runner: Runner
    table: Table
    template: str | None
    chat: bool

    @property
    def room(self) -> int:
        return min(MOST_TOKENS, self.runner.encoder.context or MOST_TOKENS)

    def lookup(self, cell: Cell, layout: str | Format) -> Lookup:
        return cell_lookup(self.table, cell, layout, self.template, self.chat)

    def run(self, layout: str | Format, cells: Sequence[Cell], bar: tqdm) -> _Trial:
        """Ask for each cell, with as many tokens for its answer as `explain` gives, or for none if one does not fit."""
        encoder = replace(self.runner.encoder, context=None, lookup_range=None)
        trial, prompts, limits = _Trial(), {}, []
        any_cell = ask(encoder, self.lookup(cells[0], layout)).limit
        for cell in cells:
            lookup = self.lookup(cell, layout)
            tokens, written = encoder.encode(lookup.prompt), as_written(lookup, cell)
            limit = answer_limit(encoder, lookup, any_cell)
            trial.tokens, trial.prompt = max(trial.tokens, len(tokens)), trial.prompt or tokens.text
            trial.needed = max(trial.needed, len(tokens) + limit)
            if trial.needed > self.room:
                return replace(trial, answers=dict.fromkeys(cells, _Answer(TOO_LONG)))
            if "\n" in written.strip():
                # An answer ends with its line, so this one would be wrong whatever the model did.
                trial.answers[cell] = _Answer(SEVERAL_LINES)
            else:
                prompts[cell] = tokens.ids
                limits.append(limit)
        asked = list(prompts)
        for number, generation in answer_prompts(self.runner, list(prompts.values()), limits):
            cell = asked[number]
            trial.answers[cell] = _placed(_Answer(**read_answer(generation, self.lookup(cell, layout))), cell)
            bar.update()
        return trial


def _warn_of_range(examiner: _Examiner, lookup: Lookup) -> None:
    if lookup_range := examiner.runner.encoder.lookup_range:
        try:
            lookup_range.check(lookup.prompt)
        except Excluded as reason:
            warnings.warn(f"The sheet is asked about, though it is {reason}.", CellmechWarning, stacklevel=4)


def _run_trials(examiner: _Examiner, layouts: Sequence[str | Format], plan: Plan) -> dict[str, _Trial]:
    # Questions about one column begin alike, and so share more tokens side by side.
    cells = sorted(plan.cells, key=lambda cell: cell[::-1])
    trials: dict[str, _Trial] = {}
    seconds = 0.1 if sys.stderr.isatty() else 5
    with tqdm(total=len(layouts) * len(cells), unit="cell", leave=False, mininterval=seconds, smoothing=0) as bar:
        for layout in layouts:
            bar.set_description(str(layout))
            trials[str(layout)] = examiner.run(layout, cells, bar)
            bar.update(len(trials) * len(cells) - bar.n)
    if all(trial.answers[cells[0]].outcome == TOO_LONG for trial in trials.values()):
        shortest = min(trials, key=lambda name: trials[name].tokens)
        raise InputError(
            f"The sheet is too long in every layout: as {shortest} it takes {trials[shortest].tokens:,} tokens, and "
            f"with the answer there is room for {examiner.room:,}. Audit a part of it, or choose another model."
        )
    return trials


def _grids(table: Table, plan: Plan, trials: Mapping[str, _Trial]) -> dict[str, xr.DataArray]:
    """Lay out the answers by layout, and by the names of the rows and columns that were asked."""
    rows, columns = plan.rows, plan.columns
    axes = {
        "layout": list(trials),
        "row": [storable(table.row_headers[row]) for row in rows],
        "column": [storable(table.header[column]) for column in columns],
    }
    places = {"row_index": ("row", rows), "column_index": ("column", columns)}
    cells = [(row, column) for row in rows for column in columns]
    answers = [trial.answers.get(cell, _Answer(NOT_ASKED)) for trial in trials.values() for cell in cells]
    likeliest = np.array([answer.sources[0] if answer.sources else (np.nan, np.nan) for answer in answers], float)
    variables = {
        "outcome": np.array([answer.outcome for answer in answers], object),
        "response": np.array([answer.said for answer in answers], object),
        "expected": np.array([storable(table.rows[row][column]) for row, column in cells] * len(trials), object),
        "source_row": likeliest[:, 0],
        "source_column": likeliest[:, 1],
        "sources": np.array([len(answer.sources) for answer in answers]),
    }
    shape = len(trials), len(rows), len(columns)
    return {name: xr.DataArray(flat.reshape(shape), axes).assign_coords(places) for name, flat in variables.items()}


def _right(plan: Plan, trials: Mapping[str, _Trial]) -> xr.DataArray:
    """Score each asked cell as an example. Its row stands for its table, and so is the unit of every interval."""
    outcomes = np.array([[trial.answers[cell].outcome for trial in trials.values()] for cell in plan.cells])
    right = np.where(np.isin(outcomes, UNSCORED), np.nan, outcomes == "exact")
    axes = {"example": [f"{row},{column}" for row, column in plan.cells], "layout": list(trials)}
    return xr.DataArray(right, axes).assign_coords(table=("example", [str(row) for row, _ in plan.cells]))


def _patterns(table: Table, trial: _Trial) -> dict[str, object]:
    scored = {cell: answer for cell, answer in trial.answers.items() if answer.outcome not in UNSCORED}
    misread = {cell: answer.sources for cell, answer in sorted(scored.items()) if is_misread(answer.outcome)}
    patterns, tried = find_patterns(table, list(scored), misread)
    return {"patterns": [asdict(pattern) for pattern in patterns], "patterns_tried": tried}


def _too_long_to_explain(table: Table, trials: Mapping[str, _Trial]) -> list[str]:
    """Name the layouts that `explain` would refuse, since its limits are lower than an audit's."""
    cells, characters = sizes(table)
    too_large = cells > MAX_CELLS or characters > MAX_CHARACTERS
    return [name for name, trial in trials.items() if too_large or trial.needed > MAX_TOKENS]


def audit_sheet(
    model: Model,
    table: Table,
    plan: Plan,
    layouts: Sequence[str | Format],
    template: str | None,
    chat: bool,
    seed: int,
    source: Mapping[str, object] | None = None,
) -> Result:
    """Ask for the planned cells in each layout. The first layout is the user's own, and `source` the sheet's file."""
    own = str(layouts[0])
    analysis = Analysis(model, "audit", format=own, template=template, seed=seed)
    if chat and not analysis.encoder.tokenizer.chat_template:
        warnings.warn("This model has no chat template, so it is asked in plain text.", CellmechWarning, stacklevel=3)
        chat = False
    analysis = analysis.with_settings(chat=chat)
    examiner = _Examiner(analysis.runner, table, template, chat)
    _warn_of_range(examiner, examiner.lookup(plan.cells[0], layouts[0]))
    trials = _run_trials(examiner, layouts, plan)

    right, tokens = _right(plan, trials), {name: trial.tokens for name, trial in trials.items()}
    chooses = right["table"].isin([str(row) for row in plan.choosing])
    for axis, unnamed in (("row", plan.unnamed_rows), ("column", plan.unnamed_columns)):
        analysis.excluded |= {f"{axis} {index}": reason for index, reason in unnamed.items()}
    texts = np.array([[storable(text) for text in row] for row in (table.header, *table.rows)], object)
    sheet = {"sheet_row": range(HEADER, len(table.rows)), "sheet_column": range(len(table.header))}
    described = {
        "tokens": xr.DataArray(list(tokens.values()), {"layout": list(tokens)}),
        "text": xr.DataArray(texts, sheet),
    }
    return analysis.result(
        _grids(table, plan, trials) | estimate("accuracy", right, share=True) | described,
        key=table.key,
        askable=plan.askable,
        room=examiner.room,
        too_long_to_explain=_too_long_to_explain(table, trials),
        choosing_rows=plan.choosing,
        advice=advise(right, chooses, own, tokens),
        prompt=trials[own].prompt,
        source=source,
        **_patterns(table, trials[own]),
    )
