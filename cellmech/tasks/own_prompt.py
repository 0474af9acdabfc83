"""A lookup in the user's own words: a template with places for the table, the row and the column."""

import os
import re
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from cellmech.errors import InputError
from cellmech.tables.formats import Format, render
from cellmech.tables.layouts import find_layout
from cellmech.tables.marked import Marked, Span, Writer
from cellmech.tables.table import Table
from cellmech.tasks.lookup import Lookup
from cellmech.tasks.prompt import Prompt

PLACES = ("{table}", "{row}", "{column}")
# Any other braces are text, since prompts often show JSON.
_PLACE = re.compile(f"({'|'.join(map(re.escape, PLACES))})")


def template_file(template: str | os.PathLike[str]) -> Path | None:
    """Return the file that `template` names, or None if it is the prompt itself."""
    text = os.path.expanduser(template)  # noqa: PTH111
    # Unlike Path.is_file, this takes a text that is too long to be a path.
    return Path(text) if not _PLACE.search(text) and os.path.isfile(text) else None  # noqa: PTH113


def read_template(template: str | os.PathLike[str]) -> str:
    """Return a template's text, given that or the path of a file that holds it, and refuse one that lacks a place."""
    text = os.fspath(template)
    if file := template_file(template):
        try:
            # An editor ends a file with a line break, which would change where the answer starts.
            text = file.read_text(encoding="utf-8-sig").removesuffix("\n")
        except (OSError, UnicodeDecodeError) as error:
            raise InputError(f"Cannot read the template {template}: {error}. Give a file of UTF-8 text.") from error
    elif not _PLACE.search(text) and len(text.split()) == 1:
        raise InputError(f"There is no file {text} to take the template from. Give its path, or the prompt itself.")
    if missing := [place for place in PLACES if place not in text]:
        raise InputError(
            f"The template lacks {' and '.join(missing)}. "
            "Give a prompt that holds {table}, {row} and {column}, or the path of a file with one."
        )
    if text.count("{table}") > 1:
        raise InputError("The template has {table} more than once. Keep one.")
    if re.search("[\ud800-\udfff]", text):
        raise InputError("The template is not UTF-8 text. Write it again in that encoding.")
    return text


@dataclass(frozen=True)
class TemplateLookup(Lookup):
    """This asks for one cell in the user's `wording`, with no demonstration. With `chat` it is all the user's turn."""

    wording: str = field(kw_only=True)

    @cached_property
    def prompt(self) -> Prompt:
        """Fill in the template. The question reaches from one name to the other."""
        row, column = self.cell
        filling = {
            "{table}": (render(self.table, self.format), "table"),
            "{row}": (self.table.row_headers[row], ("row", row)),
            "{column}": (self.table.header[column], ("column", column)),
        }
        out = Writer()
        with out.span("user"):
            for piece in _PLACE.split(self.wording):
                out.write(*filling.get(piece, (piece,)))
        text = out.finish()
        first, second = sorted([text.spans["row", row], text.spans["column", column]])
        return Prompt(text, {**text.spans, "question": Span(first.start, second.end)}, self.chat)

    @cached_property
    def question(self) -> Marked:
        """Give the lines of the prompt on which the names stand, or the usual question if the table is among them."""
        prompt = self.prompt
        start, end = prompt.spans["question"]
        start, end = prompt.rfind("\n", 0, start) + 1, f"{prompt}\n".index("\n", end)
        table = prompt.spans["table"]
        if start < table.end and table.start < end:
            return super().question
        return prompt.between(start, end)


def cell_lookup(
    table: Table, cell: tuple[int, int], layout: str | Format, template: str | None = None, chat: bool = False
) -> Lookup:
    """Ask for one cell of a table of the user's, in the template's words or else in the usual prompt."""
    row, column = cell
    asked = table.id, table, (row,), (column,)
    if template is None:
        return Lookup(*asked, format=find_layout(layout), chat=chat)
    return TemplateLookup(*asked, format=find_layout(layout), chat=chat, wording=template)
