import pytest
from support.results import ranking

import cellmech as cm


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    return tmp_path / "home"


def test_a_tilde_is_the_home_folder(home, command, study):
    ranking([[[0, 5], [1, 0]]] * 2).save("~/x.nc")
    assert cm.load_result("~/x.nc").top(1) == [(0, 1)]
    assert command("generate", "--tables", 1, "--out=~/x.jsonl")[0] == 0
    assert study("--only", "accuracy", out="~/run")[0] == 0
    assert cm.load_run("~/run")["accuracy"].kind == "accuracy"
    assert sorted(path.name for path in home.iterdir()) == ["run", "x.jsonl", "x.nc"]
    assert [path.name for path in home.parent.iterdir()] == ["home"]


@pytest.mark.parametrize("arguments", [["generate"], ["heads"], ["circuit"]], ids=lambda arguments: arguments[0])
@pytest.mark.parametrize("out", [".", "..", "/"])
def test_a_folder_in_place_of_a_file_gets_one_line(home, command, arguments, out):
    status, _, (line,) = command(*arguments, "--out", out)
    assert status == 1 and ("it is a folder" in line or ".nc" in line)


@pytest.mark.parametrize("name", ["heads.png", "heads.PDF", "heads.csv", "heads.html"])
def test_a_result_is_not_saved_under_another_formats_name(home, command, name):
    with pytest.raises(cm.CellmechError, match="export"):
        ranking([[[0, 5], [1, 0]]] * 2).save(name)
    status, _, (line,) = command("heads", "--model", "no/model", "--out", name)
    assert status == 1 and ".nc" in line and not list(home.parent.iterdir())


@pytest.mark.parametrize("words", [["explain", "--row", "Al", "--column", "age"], ["audit"]], ids=["explain", "audit"])
def test_a_name_that_only_begins_with_a_tilde_is_a_name(home, command, words):
    (home.parent / "~old.csv").write_text("name,age\nAl,3\nBo,4\n")
    status, _, (line,) = command(*words, "~old.csv", "--out", "~old.csv")
    assert status and "would overwrite the table" in line
