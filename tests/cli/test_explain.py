import subprocess
import sys
from pathlib import Path

import pytest

import cellmech as cm
from cellmech.cli import main

STAFF = Path(__file__).parents[2] / "data" / "samples" / "staff.csv"


def test_the_command_prints_the_diagnosis_and_writes_the_page(folder_of, llama, tmp_path, capsys):
    out, asked = tmp_path / "new" / "page.html", ["--row", "oslo", "--column", "role", "--key", "city"]
    model = ["--model", folder_of("llama"), "--dtype", "float32"]
    assert main(["explain", str(STAFF), *asked, *model, "--out", str(out)]) == 0
    expected = cm.explain(llama, STAFF, row="Oslo", column="role", key="city")
    assert capsys.readouterr().out == expected.diagnosis + "\n"
    assert "What is the role for Oslo?" in out.read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("staff.csv --row Brunno --column city", "Did you mean 'Bruno'?"),
        ("staff.csv --row Bruno --column name", "is the key column"),
        ("staff.csv --row Bruno", "both --row and --column"),
        ("staff.csv --row Bruno --column city --question Why", "--question alone"),
        ("staff.csv --question Why --table-format yaml", "Choose from"),
        ("staff.csv --question Why --out staff.csv/page.html", "Cannot write"),
        ("staff.csv --question Why --out staff.csv", "overwrite the table"),
        ("staff.csv --question Caf\udce9?", "not UTF-8 text, at character 4"),
        ("absent.csv --question Why", "no such file"),
    ],
)
def test_mistakes_are_found_before_the_model_loads(arguments, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("cellmech.engine.backends.loading.load_model", lambda *_, **__: pytest.fail("loaded"))
    Path("staff.csv").write_bytes(STAFF.read_bytes())
    assert main(["explain", *arguments.split()]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line


def test_a_huge_sheet_is_refused_without_importing_torch(tmp_path):
    (tmp_path / "huge.csv").write_text("".join(f"r{n}{',1' * 9}\n" for n in range(10_001)))
    script = "import sys; from cellmech.cli import main; main(sys.argv[1:]); print('torch' in sys.modules)"
    command = [sys.executable, "-c", script, "explain", "huge.csv", "--question", "Why?"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert "100,000 cells, and the limit is 4,000" in done.stderr and done.stdout == "False\n"
