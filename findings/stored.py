"""The stored results from which docs/findings.md is written."""

from dataclasses import dataclass
from pathlib import Path

import cellmech as cm
from cellmech.results.saved_run import SavedRun
from cellmech.tables.generator import Values
from cellmech.tasks.axes import Axis

ROOT = Path(__file__).parents[1]
DATA = ROOT / "data" / "findings"
NAMES = {
    "granite-3.1-1b-a400m-instruct": "Granite 3.1 1B",
    "SmolLM2-360M-Instruct": "SmolLM2-360M",
    "SmolLM2-1.7B-Instruct": "SmolLM2-1.7B",
    "OLMo-2-0425-1B-Instruct": "OLMo-2-1B",
}


@dataclass(frozen=True)
class Studied:
    """One model's study, and the results that lie beside it."""

    name: str
    study: SavedRun

    def mechanism(self, axis: Axis, values: Values) -> cm.Result:
        """Opens a mechanism test. For typed values it is the study's own, unless one on more tables is stored."""
        path = self.study.folder / f"{values}-{axis}.nc"
        if values == "typed" and not path.exists():
            return self.study[f"{axis}-mechanism"]
        return cm.load_result(path)

    def twins(self) -> cm.Result:
        return cm.load_result(self.study.folder / "twins.nc")


def studied_models() -> list[Studied]:
    return [Studied(name, cm.load_run(DATA / folder)) for folder, name in NAMES.items()]
