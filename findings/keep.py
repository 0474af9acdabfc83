"""Copy a study into data/findings, without its records and the large arrays that no claim or figure reads."""

import shutil
from dataclasses import replace
from pathlib import Path

import typer

import cellmech as cm
from cellmech.claims.registry import judge_all
from cellmech.results.saved_run import SavedRun
from cellmech.study.folder import write_manifest
from findings.stored import DATA

# The probes' weights and the steering vectors, which have the model's width.
LARGE = {"coefficients", "vector"}


def _judged(run: SavedRun) -> list[tuple[str, str]]:
    return [(verdict.status, repr(verdict.checks)) for verdict in judge_all(run)]


def keep(folder: Path, data: Path = DATA) -> Path:
    """Stores the study under its model's name, and checks that every claim is judged as before."""
    run = cm.load_run(folder)
    # Read first, since the folder may be the one that is about to be replaced.
    results, verdicts = dict(run.finished()), _judged(run)
    kept = data / Path(run.model["name"]).name
    shutil.rmtree(kept / "results", ignore_errors=True)
    (kept / "results").mkdir(parents=True)
    ended = {name: entry for name, entry in run.manifest["analyses"].items() if entry["status"] != "waiting"}
    write_manifest(kept, run.manifest | {"analyses": ended})
    for name, result in results.items():
        small = result.data.drop_vars(LARGE & result.data.data_vars.keys())
        replace(result, data=small).save(kept / "results" / f"{name}.nc")
    if _judged(cm.load_run(kept)) != verdicts:
        raise ValueError(f"The verdicts of {kept} differ from those of {folder}; take a name out of LARGE.")
    return kept


def main(folder: Path) -> None:
    print(keep(folder))


if __name__ == "__main__":
    typer.run(main)
