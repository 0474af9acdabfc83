import csv
import io
import json

import pytest

import cellmech as cm
from cellmech.cli.heads import RANKINGS


@pytest.mark.parametrize("by", RANKINGS)
def test_each_ranking_prints_with_intervals_and_stability(command, random_study, by):
    status, out, err = command("heads", "--run", random_study, "--by", by, "--top", 4, "--format", "json")
    rows, ranking = json.loads(out), cm.load_run(random_study)[f"{by}-heads"]
    assert status == 0 and [(row["layer"], row["head"]) for row in rows] == ranking.top(4)
    assert all(row["low"] <= row["score"] <= row["high"] for row in rows)
    # A random model copies no needle, so its retrieval heads tie.
    assert ("4 of the top 4 score 0" if by == "retrieval" else "of the top 4 are the same") in err[-1]


@pytest.mark.parametrize("format", ["csv", "json", "nc"])
def test_a_printed_ranking_feeds_ablation(command, study, folder_of, tmp_path, format):
    model, saved = folder_of("llama", initializer_range=0.3), tmp_path / f"heads.{format}"
    options = ["--out", saved, "--format", "csv"] if format == "nc" else ["--format", format]
    out = command("heads", "--model", model, "--by", "row-alignment", "--tables", 4, "--top", 3, *options)[1]
    rows = json.loads(out) if format == "json" else list(csv.DictReader(io.StringIO(out)))
    if format != "nc":
        saved.write_text(out)
    assert study("--heads", saved, "--only", "given-ablation", "--tables", 2)[0] == 0
    assert cm.load_run(tmp_path / "run")["given-ablation"].settings["heads"] == [
        [int(r["layer"]), int(r["head"])] for r in rows
    ]
    assert "other weights" in study("--heads", saved, model=folder_of("llama", seed=1), out=tmp_path / "other")[2][-1]


@pytest.mark.slow
def test_coordinate_heads_are_ranked_at_either_place_and_by_either_measure(command, tmp_path):
    def ranked(*options):
        sizes = ["--tables", 12, "--rows", 2, "--top", 4, "--format", "json", "--out", tmp_path / "heads.nc"]
        status, out, err = command("heads", "--model", "reference:counting", "--by", "coordinate", *sizes, *options)
        assert status == 0
        return [row["layer"] for row in json.loads(out) if row["score"] > 1], err, cm.load_result(tmp_path / "heads.nc")

    layers, err, _ = ranked("--query-at", "last")
    assert layers == [5, 6, 6, 6] and err[-2] == "Negative diagonals: none."
    _, err, raw = ranked("--raw-contrast")
    assert err[-1].startswith("Ranked by contrast") and (raw.ranked_by, raw.settings["query_at"]) == (
        "contrast",
        "column",
    )


@pytest.mark.parametrize(
    "options", [["--query-at", "last"], ["--raw-contrast"], ["--by", "coordinate", "--query-at", "end"]]
)
def test_a_misplaced_coordinate_option_is_refused(command, options):
    status, _, err = command("heads", *options)
    assert status and len(err) == 1 and "--query-at" in err[0]
