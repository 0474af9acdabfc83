import json
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

import cellmech as cm
from cellmech.tables.formats import render
from cellmech.tables.layouts import LAYOUTS


@pytest.fixture(autouse=True)
def sheets(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("my sheet.csv").write_text("city;name\nOslo;O'Neil $HOME\nRome;-x\n")
    Path("sheet.csv").write_text(render(cm.generate(1, 4, 3)[0].table, "csv"))
    Path("twins.csv").write_text("team,name\nA,Ada\nA,Bo\n")
    Path("prompt.txt").write_text("{table}\nIt's the {column} of {row}:\n")


@pytest.mark.parametrize(("own", "status"), [("csv", 0), ("cell-lines", 1)])
def test_the_gate_judges_the_users_own_layout_and_the_page_is_written(command, wired_folder, own, status):
    options = ["--table-format", own, "--layouts", "csv", "--min-accuracy", "1", "--format", "json"]
    ended, out, err = command("audit", "sheet.csv", "--model", wired_folder("counting"), *options)
    printed = json.loads(out)
    assert (ended, printed["passed"], printed["layout"]) == (status, not status, own)
    assert printed["layouts"][-1]["accuracy"] == 1 and len(printed["not_exact"]) == 8 - printed["exact"]
    assert err[0].startswith("Loading") and "<table" in Path("audit.html").read_text(encoding="utf-8")
    assert err[-1].endswith(f"its accuracy is {printed['accuracy']:g}." if status else "audit.html")


def test_the_advice_comes_with_the_command_that_writes_the_sheet_as_it_was_tested(command, wired_folder):
    table = cm.generate(1, 12, 3, values="mixed")[0].table
    Path("long sheet.csv").write_text(render(table, "csv"))
    options = ["--key", table.header[0], "--table-format", "cell-lines", "--layouts", "pipes"]
    _, out, _ = command("audit", "long sheet.csv", "--model", wired_folder("counting"), *options)
    remedy = shlex.split(out.splitlines()[-1].removeprefix("To write it so, run: cellmech"))
    assert remedy == ["table", "long sheet.csv", "--key", table.header[0], "--to", "pipes"]
    assert command(*remedy)[1] == render(table, "pipes") and 'id="remedy"' in Path("audit.html").read_text("utf-8")


def test_a_crash_is_not_taken_for_the_gates_verdict(command, monkeypatch):
    def load_model(*_, **__):
        raise MemoryError("no room")

    monkeypatch.setattr("cellmech.engine.backends.loading.load_model", load_model)
    status, _, err = command("audit", "sheet.csv", "--min-accuracy", "0.5", "--out", "~old.html")
    assert (status, err[-1]) == (2, "MemoryError: no room")


@pytest.mark.slow
@pytest.mark.parametrize("prompt", [[], ["--template", "prompt.txt", "--chat"]], ids=["standard", "own"])
def test_the_command_shown_for_a_cell_asks_the_same_and_gets_the_same(command, folder_of, monkeypatch, prompt):
    saved = []
    for kind in (cm.Audit, cm.Explanation):
        monkeypatch.setattr(kind, "save", lambda found, path: saved.append(found.result))
    options = ["--key", "name", "--table-format", "records", "--layouts", "records", "--format", "json", *prompt]
    _, out, _ = command("audit", "my sheet.csv", "--model", folder_of("llama"), "--dtype", "float32", *options)
    first = json.loads(out)["not_exact"][0]
    assert command(*shlex.split(first["explain"])[1:])[0] == 0
    audited, explained = saved
    assert explained.provenance["prompt"] == audited.provenance["prompt"]
    assert explained.data["response"].item() == first["response"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("sheet.csv --template {table}{row}", "lacks {column}"),
        ("twins.csv", "no usable key: every name in the key column 'team' is empty or repeated. Name rows by"),
        ("sheet.csv --min-accuracy 95", "from 0 to 1"),
        ("sheet.csv --min-accuracy nan", "from 0 to 1"),
        ("sheet.csv --min-accuracy high", "--min-accuracy"),
        ("sheet.csv --layouts csv,yaml", "cannot be 'yaml'"),
        ("sheet.csv --cells 0", "at least 1"),
        ("sheet.csv --format csv", "Choose from table, json"),
        ("sheet.csv --out sheet.csv", "would overwrite the table in sheet.csv"),
        ("sheet.csv --template prompt.txt --out prompt.txt", "would overwrite the template in prompt.txt"),
        ("absent.csv", "no such file"),
    ],
)
def test_a_mistake_is_one_line_and_status_2_before_the_model_loads(command, arguments, message):
    status, out, (line,) = command("audit", *arguments.split(), "--model", "./no-model")
    assert (status, out) == (2, "") and message in line


def test_a_huge_sheet_is_refused_without_importing_torch():
    Path("huge.csv").write_text("".join(f"r{n}{',1' * 9}\n" for n in range(3001)))
    script = "import sys; from cellmech.cli import main; main(sys.argv[1:]); print('torch' in sys.modules)"
    done = subprocess.run([sys.executable, "-c", script, "audit", "huge.csv"], capture_output=True, text=True)
    assert "30,000 cells, and the limit is 25,000" in done.stderr and done.stdout == "False\n"


@pytest.mark.parametrize("layout", LAYOUTS)
def test_table_writes_each_layout_exactly_as_the_model_is_given_it(command, layout):
    from cellmech.tasks.own_prompt import cell_lookup

    prompt = cell_lookup(cm.read_table("my sheet.csv", key="name"), (0, 0), layout).prompt
    assert command("table", "my sheet.csv", "--key", "name", "--to", layout)[1] == prompt.part("table")
