"""A study's folder, as far as it can be read without a model."""

from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from cellmech.errors import AnalysisFailedError, InconclusiveError, InputError, NotApplicableError, NotRunError
from cellmech.files import as_path
from cellmech.results.manifest import read_manifest
from cellmech.results.result import Ranking, Result, family_size, load_result
from cellmech.results.stages import Stages, can_place_stage_three, find_stages, find_stages_by_cells
from cellmech.tasks.splits import Sides

# The steps that the stages come from, which a step that uses the stages needs.
STAGE_MAP, STAGE_TEST = STAGE_SOURCES = "stages-column-swap", "column-mechanism"
OLDER_RULES = (
    "The first release stored this study. The older rule made its stages, which finds Stage II only where cells carry "
    "their headers' names, and a hash made its split."
)


class Evidence:
    """Results by the name of their analysis. Asking for an absent one raises an error that says why it is absent."""

    def __init__(
        self, results: Mapping[str, Result] | None = None, stage_two: range | None = None, sides: Sides | None = None
    ) -> None:
        self.results, self.stage_two, self.sides = dict(results or {}), stage_two, sides or Sides()

    def __getitem__(self, name: str) -> Result:
        if name not in self.results:
            self.results[name] = self._fetch(name)
        return self.results[name]

    def _fetch(self, name: str) -> Result:
        """Obtain a result that is not held yet. Subclasses read it from disk or compute it."""
        raise NotRunError(name)

    def get(self, name: str) -> Result | None:
        """Return a result, or None if it was not run, failed or does not apply to the model."""
        try:
            return self[name]
        except (InconclusiveError, NotApplicableError):
            return None

    def ranking(self, name: str) -> Ranking:
        """Return a result, which must be one that ranks heads."""
        ranking = self[name]
        if not isinstance(ranking, Ranking):
            raise InputError(f"{name} does not rank heads; choose an analysis whose name ends in -heads.")
        return ranking

    def chosen(self, name: str) -> Ranking:
        """Return a ranking made from the choosing tables alone, so that it can be tested on the others."""
        ranking = self.ranking(name)
        return ranking.among(table for table in ranking.tables if self.sides.chooses(table))

    @property
    def model(self) -> dict[str, Any]:
        return self["accuracy"].provenance["model"]

    @property
    def top(self) -> int:
        """Say how many heads make a family."""
        return family_size(self.model["layers"] * self.model["heads"])

    @property
    def stages(self) -> Stages:
        """Give the model's stages: as the user set them, or else by rule from its own measurements."""
        if self.stage_two is not None:
            return Stages.around(self.stage_two, self.model["layers"])
        if (found := self._stages_by_rule()) is None:
            raise InconclusiveError("the swap map shows no stages (set Stage II with --stage-two)")
        return found

    @property
    def stages_are_rough(self) -> bool:
        """Say whether the swap map alone places Stage III, which may then begin too early."""
        return self.stage_two is None and not can_place_stage_three(self.get(STAGE_TEST))

    def _stages_by_rule(self) -> Stages | None:
        return find_stages(self[STAGE_MAP], self.get(STAGE_TEST))


class SavedRun(Evidence):
    """The results in a study's folder, each read when it is first asked for.

    `manifest["analyses"]` gives each analysis's title, status, message, note and seconds. `check_name` is called on
    any name that the manifest lacks, so that a caller who knows every analysis can refuse a mistyped one.
    """

    def __init__(self, folder: str | Path, manifest: dict[str, Any] | None = None) -> None:
        self.folder = as_path(folder)
        self.manifest = manifest or read_manifest(self.folder)
        self.check_name: Callable[[str], None] = lambda name: None
        bounds = self.manifest["settings"].get("stage_two")
        stage_two = range(bounds[0], bounds[1] + 1) if bounds else None
        super().__init__(stage_two=stage_two, sides=Sides.stored_in(self.manifest))

    @property
    def model(self) -> dict[str, Any]:
        return self.manifest["model"]

    @property
    def top(self) -> int:
        return self.manifest["settings"]["top"]

    @property
    def has_older_rules(self) -> bool:
        """Say whether the study has format 1, and so the stages and the methods of the first release."""
        return self.manifest["format_version"] == 1

    @property
    def stages_are_rough(self) -> bool:
        return not self.has_older_rules and super().stages_are_rough

    def _stages_by_rule(self) -> Stages | None:
        if self.has_older_rules:
            return find_stages_by_cells(self[STAGE_MAP])
        return super()._stages_by_rule()

    def path(self, name: str) -> Path:
        return self.folder / "results" / f"{name}.nc"

    def _fetch(self, name: str) -> Result:
        if name not in self.manifest["analyses"]:
            self.check_name(name)
            raise NotRunError(name)
        entry = self.manifest["analyses"][name]
        if entry["status"] == "done":
            return load_result(self.path(name))
        if entry["status"] == "failed":
            raise AnalysisFailedError(f"{name} failed: {entry['message']}")
        if entry["status"] == "not applicable":
            raise NotApplicableError(entry["message"])
        if entry["status"] == "skipped":
            raise InconclusiveError(f"{name} gave no result: {entry['message']}")
        raise NotRunError(name)

    def finished(self) -> Iterator[tuple[str, Result]]:
        """Yield the name and result of every analysis that is done."""
        return ((name, self[name]) for name, entry in self.manifest["analyses"].items() if entry["status"] == "done")


def load_run(folder: str | Path) -> SavedRun:
    """Open the folder of a study. `run[name]` is one of its results, and `run.stages` the model's stages."""
    return SavedRun(folder)
