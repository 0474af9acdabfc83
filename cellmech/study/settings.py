"""What a study measures, and the two presets."""

from dataclasses import asdict, dataclass, replace
from typing import Any

from cellmech.errors import InputError, check_choice
from cellmech.tables.formats import FORMATS
from cellmech.tables.generator import size_range

DEFAULT_MODEL = "ibm-granite/granite-3.1-1b-a400m-instruct"


@dataclass(frozen=True)
class Settings:
    preset: str
    tables: int
    rows: tuple[int, int]
    columns: tuple[int, int]
    swap_pairs: int | None
    """How many pairs the costly maps use: those that patch inside the table. `None` is all."""
    questions: int
    """How many questions of each benchmark are sampled."""
    seed: int = 0
    format: str = "markdown"
    chat: bool = False
    top: int = 20
    stage_two: tuple[int, int] | None = None
    heads: str | None = None
    files: tuple[str, ...] = ()
    reading: tuple[tuple[str, Any], ...] = ()
    """Options of `read_table`, for the files."""
    benchmarks: tuple[tuple[str, str], ...] = ()

    def __post_init__(self) -> None:
        size_range("rows", self.rows)
        size_range("columns", self.columns)
        check_choice("format", self.format, FORMATS)
        for name in ("tables", "top", "questions", "swap_pairs"):
            if (value := getattr(self, name)) is not None and value < 1:
                raise InputError(f"--{name.replace('_', '-')} must be at least 1; got {value}.")

    @property
    def quick(self) -> bool:
        return self.preset == "quick"

    def identity(self) -> dict[str, Any]:
        """What makes it this study. The rest says how much of it to do, and may grow."""
        everything = asdict(self)
        return {
            name: everything[name]
            for name in ("preset", "rows", "columns", "seed", "format", "chat", "files", "reading")
        }


PRESETS = {
    "quick": Settings("quick", tables=32, rows=(4, 5), columns=(4, 5), swap_pairs=12, questions=12),
    "paper": Settings("paper", tables=500, rows=(4, 20), columns=(4, 20), swap_pairs=None, questions=500),
}


def settings_for(preset: str = "quick", **changes: Any) -> Settings:
    """A preset, with those changes that are not `None`."""
    check_choice("--preset", preset, PRESETS)
    return replace(PRESETS[preset], **{name: value for name, value in changes.items() if value is not None})
