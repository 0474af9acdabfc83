"""What a study measures, and the presets."""

from dataclasses import asdict, dataclass, replace
from typing import Any, get_args

from cellmech.arguments import MOST_CONTROLS, MOST_EXAMPLES, count
from cellmech.errors import InputError, check_choice
from cellmech.results.result import family_size
from cellmech.tables.formats import FORMATS
from cellmech.tables.generator import Values, size_range

# The settings that may change between runs in one folder.
EXTENT = ("tables", "swap_pairs", "questions", "controls", "top", "stage_two", "heads", "benchmarks")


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
    controls: int = 3
    """How many random head sets stand beside each chosen one."""
    seed: int = 0
    format: str = "markdown"
    chat: bool = False
    top: int = 0
    """How many heads make a family. 0 leaves it to `for_model`."""
    stage_two: tuple[int, int] | None = None
    heads: str | None = None
    files: tuple[str, ...] = ()
    reading: tuple[tuple[str, Any], ...] = ()
    """Options of `read_table`, for the files."""
    benchmarks: tuple[tuple[str, str], ...] = ()
    values: Values = "typed"

    def __post_init__(self) -> None:
        size_range("rows", self.rows)
        size_range("columns", self.columns)
        check_choice("format", self.format, FORMATS)
        check_choice("--values", self.values, get_args(Values))
        if self.files and self.values != "typed":
            raise InputError("--values is for generated tables, and your own keep theirs; drop --values or --from.")
        for name in ("tables", "controls", "questions", "swap_pairs"):
            if (value := getattr(self, name)) is not None:
                count(f"--{name.replace('_', '-')}", value, MOST_CONTROLS if name == "controls" else MOST_EXAMPLES)

    @property
    def quick(self) -> bool:
        """Says whether tables are small and sweeps are thinned. The brief study is the beginning of the quick one."""
        return self.preset in ("brief", "quick")

    def for_model(self, n_heads: int) -> "Settings":
        if not 0 <= self.top <= n_heads:
            raise InputError(f"Cannot take the top {self.top} of {n_heads} heads; ask for 1 to {n_heads}.")
        return replace(self, top=self.top or family_size(n_heads))

    def identity(self) -> dict[str, Any]:
        """Returns the settings that make it this study. The rest say how much to do, and may grow."""
        everything = asdict(self)
        names = "rows", "columns", "seed", "format", "chat", "values", "files", "reading"
        return {"preset": grown_preset(self.preset)} | {name: everything[name] for name in names}


def grown_preset(preset: str) -> str:
    """Names the preset that a study of this one can grow into, in the same folder."""
    return "quick" if preset == "brief" else preset


_QUICK = Settings("quick", tables=32, rows=(4, 5), columns=(4, 5), swap_pairs=12, questions=12, controls=2)
PRESETS = {
    "brief": replace(_QUICK, preset="brief", tables=24, swap_pairs=6),
    "quick": _QUICK,
    "paper": Settings("paper", tables=500, rows=(4, 20), columns=(4, 20), swap_pairs=None, questions=500),
}


def settings_for(preset: str = "quick", **changes: Any) -> Settings:
    """Returns a preset, with those changes that are not `None`."""
    check_choice("--preset", preset, PRESETS)
    return replace(PRESETS[preset], **{name: value for name, value in changes.items() if value is not None})
