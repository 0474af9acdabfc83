"""The file to which a command writes its page about a table of the user's."""

from pathlib import Path

from cellmech.errors import InputError
from cellmech.files import check_writable
from cellmech.tasks.own_prompt import template_file


def check_page(out: Path, table: Path, template: str | None) -> None:
    """Refuse an `--out` that cannot be written, or that is one of the command's own inputs."""
    check_writable(out)
    for name, given in (("table", table), ("template", template and template_file(template))):
        if given and out.exists() and out.samefile(given):
            raise InputError(f"The page would overwrite the {name} in {out}. Choose another --out.")
