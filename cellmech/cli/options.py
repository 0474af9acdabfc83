"""Options that several commands share."""

import re
from typing import Annotated

from typer import Option

from cellmech.errors import InputError

DEFAULT_MODEL = "ibm-granite/granite-3.1-1b-a400m-instruct"

Model = Annotated[str, Option(help="A name on the Hugging Face hub, or the folder of a model or a LoRA adapter.")]
Revision = Annotated[str | None, Option(help="A branch, tag or commit of the model on the hub, such as step1000.")]
Backend = Annotated[str | None, Option(help="bridge, or hooked under transformer-lens 3.")]
Dtype = Annotated[str, Option(help="float32, bfloat16, float16, or auto: bfloat16 where it is fast.")]
Device = Annotated[str | None, Option(help="cpu, mps, cuda:1, or auto to span all GPUs. By default CUDA, if any.")]
Trust = Annotated[bool, Option("--trust-remote-code", help="Let the model run code of its own.")]

Preset = Annotated[str, Option(help="brief: the finding alone. quick: small tables, thinned sweeps. paper: in full.")]
Tables = Annotated[int | None, Option(help="How many tables.", min=1)]
Controls = Annotated[int | None, Option(help="Random head sets beside each chosen one.", min=1)]
Rows = Annotated[str | None, Option(help="Rows in a table: one number, or a range such as 4-20.")]
Columns = Annotated[str | None, Option(help="Columns, with the key column: one number, or a range.")]
Seed = Annotated[int, Option(help="Decides the tables, and every random choice.")]
Values = Annotated[str, Option(help="typed: each value is of its column's own category. mixed: of any.")]
TableFormat = Annotated[str, Option(help="How tables are written: markdown, pipes, csv, html or json.")]
Chat = Annotated[bool, Option("--chat", help="Put lookups through the model's chat template.")]
LAYOUTS = "markdown, pipes, csv, html, json, records, json-records, repeated-header or cell-lines"
Layout = Annotated[str, Option(help=f"How the model is given the table: {LAYOUTS}.")]
Template = Annotated[str | None, Option(help="Your own prompt, with {table}, {row} and {column}, or a file with it.")]

Sheet = Annotated[str | None, Option(help="Which sheet, or which of a page's tables.")]
Delimiter = Annotated[str | None, Option(help="The separator between cells.")]
Encoding = Annotated[str | None, Option(help="The text encoding, if it is not UTF-8.")]
HeaderRow = Annotated[int | None, Option(help="The header's row, counting from 1.")]
Key = Annotated[str | None, Option(help="The column that names the rows. By default the first.")]


def bounds(flag: str, text: str | None) -> tuple[int, int] | None:
    """Reads inclusive bounds from `5` or `4-20`."""
    if text is None:
        return None
    match = re.fullmatch(r"\s*(\d+)\s*(?:(?:[-–:, ]|\.\.)\s*(\d+))?\s*", text)
    if not match or int(match[1]) > int(match[2] or match[1]):
        raise InputError(f"{flag} takes one number or a range such as 4-20, smaller first; got {text!r}.")
    return int(match[1]), int(match[2] or match[1])


def words(texts: list[str] | None) -> list[str]:
    """Gathers the words of a flag that may be repeated, or hold several with commas between them."""
    return [word.strip() for text in texts or () for word in text.split(",") if word.strip()]
