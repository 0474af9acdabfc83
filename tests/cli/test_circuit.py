import json

import pytest

import cellmech as cm
from cellmech.claims.registry import CLAIMS
from cellmech.cli import main


@pytest.mark.slow
def test_the_study_and_the_command(folder_of, tmp_path, capsys):
    model = ["--model", folder_of("llama", initializer_range=0.3), "--tables", "24", "--rows", "4", "--columns", "4"]
    model += ["--dtype", "float32"]
    assert (
        main(["study", *model, "--only", "column-circuit,sufficiency", "--swap-pairs", "24", "--out", str(tmp_path)])
        == 0
    )
    run = cm.load_run(tmp_path)
    assert CLAIMS["head-families-are-sufficient"].judge(run, gated=False).outcome != "holds"
    assert not run.chosen("mover-heads").tables & set(run["row-sufficiency"].data["table"].values)
    assert "Only attention heads are replaced" in (tmp_path / "report.html").read_text()
    printed = []
    for source in (["--run", str(tmp_path)], model):
        capsys.readouterr()
        assert main(["circuit", *source, "--format", "json"]) == 0
        printed.append([(row["layer"], row["head"], row["families"]) for row in json.loads(capsys.readouterr().out)])
    movers = run["mover-heads"].top(3)
    assert printed[0] == printed[1] and [row[:2] for row in printed[0]] == run["column-circuit"].top()
    assert all(("mover" in row[2]) == (row[:2] in movers) for row in printed[0])
    assert main(["circuit", "--run", str(tmp_path), "--keep", "0.9"]) == 1 and "--keep 0.8" in capsys.readouterr().err
    assert main(["circuit", "--run", str(tmp_path), "--tables", "9"]) == 1 and "--tables" in capsys.readouterr().err
    given = ["--heads", str(run.path("column-circuit")), "--top", "1", "--only", "given-ablation"]
    assert len(printed[0]) > 1 and main(["study", *model, *given, "--out", str(tmp_path / "given")]) == 0
    assert len(cm.load_run(tmp_path / "given")["given-ablation"].settings["heads"]) == len(printed[0])
    assert main(["circuit", "--model", "never loaded", "--keep", "2"]) == 1 and "keep is" in capsys.readouterr().err
