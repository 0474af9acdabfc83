"""The examples in the README and the manual run, on a small model in place of the one that they name."""

import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

import cellmech as cm
from cellmech.cli import app, main
from cellmech.study.plan import STEPS

ROOT = Path(__file__).parents[2]
PAGES = {path.name: path.read_text(encoding="utf-8") for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
MODEL = re.compile(r"(ibm-granite|HuggingFaceTB)/[\w.-]+")


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", PAGES[page], re.DOTALL)


@pytest.fixture
def workspace(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "data", tmp_path / "data")
    (tmp_path / "benchmarks").symlink_to(ROOT.parent / "shared" / "benchmarks")
    monkeypatch.chdir(tmp_path)


def pages_with_python():
    """The pages whose code is run here. The claim in claims.md is run as a test of its own."""
    for page in PAGES:
        code = "\n".join(blocks(page, "python"))
        if not code or page == "claims.md":
            continue
        if "load_model" in code:
            yield pytest.param(page, marks=[pytest.mark.model, pytest.mark.slow])
        else:
            yield page


@pytest.mark.parametrize("page", list(pages_with_python()))
def test_python_examples(page, workspace, monkeypatch, request):
    code = "\n".join(blocks(page, "python"))
    if "read_benchmark" in code and not Path("benchmarks").exists():
        pytest.skip("the benchmark samples are absent")
    if "load_model" in code:
        model = request.getfixturevalue("trained")
        monkeypatch.setattr(cm, "load_model", lambda *arguments, **options: model)
    names = {}
    exec(code, names)
    assert len(names) > 2


def commands(page):
    """The page's shell lines that call cellmech."""
    lines = "".join(blocks(page, "sh")).replace("\\\n", "").splitlines()
    return [line for line in lines if line.startswith("cellmech ")]


def run_commands(page, model):
    for line in commands(page):
        _, *arguments = shlex.split(MODEL.sub(model, line), comments=True)
        if arguments[0] in ("study", "explain", "audit", "circuit") and "--model" not in arguments:
            arguments += ["--model", model]
        assert main(arguments) == 0, arguments


PAGES_ON_THE_DEMO = [page for page in PAGES if any("runs/demo" in line for line in commands(page))]


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page in PAGES if commands(page) and page not in PAGES_ON_THE_DEMO])
def test_commands(page, workspace, folder_of):
    run_commands(page, folder_of("llama", initializer_range=0.3))


@pytest.mark.parametrize("page", PAGES_ON_THE_DEMO)
def test_commands_that_read_the_demo(page, workspace, folder_of, random_study):
    shutil.copytree(random_study, "runs/demo", ignore=shutil.ignore_patterns("records"))
    run_commands(page, folder_of("llama", initializer_range=0.3))


def test_the_reference_lists_every_public_name_command_and_flag():
    from typer.main import get_command

    commands = get_command(app).commands
    flags = {
        flag for command in commands.values() for option in command.params for flag in option.opts if flag[0] == "-"
    }
    names = [*cm.__all__, *cm.hooks.__all__, *commands, *flags]
    assert [name for name in names if not re.search(rf"[`. ]{name}[`(. ]", PAGES["reference.md"])] == []


def test_every_analysis_is_listed_and_the_reference_names_no_other(command):
    status, listed, _ = command("study", "--list")
    assert status == 0 and [line.split()[0] for line in listed.splitlines()] == list(STEPS)
    table = PAGES["reference.md"].split("| In a study |")[1].split("\n\n")[0]
    named = {name for row in table.splitlines()[2:] for name in re.findall(r"`(.*?)`", row.split("|")[1])}
    assert named and named <= set(STEPS)


def test_the_slurm_script_is_valid_shell():
    page = (Path(__file__).parents[2] / "docs" / "scale.md").read_text()
    (script,) = re.findall(r"```bash\n(.*?)```", page, re.DOTALL)
    assert "--shard" in script and subprocess.run(["bash", "-n"], input=script.encode()).returncode == 0
