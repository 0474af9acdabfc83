"""Studies that are killed, run out of room, or are spread over processes, end with an unbroken run's numbers."""

import errno
import os
import random
import re
import signal
import sys
import time

import psutil
import pytest
import tiny
import xarray as xr

import cellmech as cm
from cellmech.cli import main
from cellmech.engine.packing import packed
from cellmech.study import forecast
from cellmech.study.gaps import share_with_gap
from cellmech.study.plan import STEPS
from cellmech.study.settings import settings_for
from cellmech.study.worker import Worker

# These make a chain of three passes that wait for each other: a ranking, a fit, and the ablation.
ONLY = "row-ablation,probes-csv,stages-column-swap,table-formats"
once = pytest.mark.skipif(tiny.HOOKED, reason="processes do not depend on the model's class")


@pytest.fixture(scope="module")
def arguments(folder_of):
    model = folder_of("llama", initializer_range=0.3)
    options = ["--tables", "16", "--questions", "4", "--dtype", "float32", "--only", ONLY]
    return lambda out, *more: ["study", "--model", model, *options, "--out", str(out), *map(str, more)]


@pytest.fixture(scope="module")
def unbroken(arguments, tmp_path_factory):
    out = tmp_path_factory.mktemp("unbroken")
    assert main(arguments(out)) == 0
    return out


@pytest.fixture
def start(arguments, tmp_path):
    """Starts the study in a process of its own, whose output goes to `log`."""
    processes = []

    def started(*more):
        with (tmp_path / "log").open("a") as log:
            command = [sys.executable, "-m", "cellmech", *arguments(tmp_path / "run", *more)]
            # A test run in the background would pass on its deafness to Ctrl-C.
            hear = lambda: signal.signal(signal.SIGINT, signal.default_int_handler)  # noqa: E731
            processes.append(psutil.Popen(command, stdout=log, stderr=log, preexec_fn=hear))
        return processes[-1]

    yield started
    for process in processes:
        if process.poll() is None:
            for one in [*process.children(recursive=True), process]:
                one.kill()


def records(folder):
    return {path.relative_to(folder): path.stat().st_mtime_ns for path in folder.glob("records/*/*.npz")}


def wait_for(process, condition):
    deadline = time.monotonic() + 400
    while not condition():
        assert process.poll() is None and time.monotonic() < deadline
        time.sleep(0.02)


def assert_same(folder, unbroken):
    found, expected = (dict(cm.load_run(run).finished()) for run in (folder, unbroken))
    assert list(found) == list(expected) and len(found) == 6
    for name, result in expected.items():
        # t-SNE turns rounding into another picture, and a ridge's coefficients magnify it.
        numbers = (one.data.drop_vars(["tsne", "coefficients"], errors="ignore") for one in (found[name], result))
        xr.testing.assert_allclose(*numbers, atol=1e-3, rtol=1e-3)
        assert found[name].excluded == result.excluded and found[name].settings == result.settings


@once
@pytest.mark.slow
def test_kills_and_ctrl_c_lose_only_the_work_in_flight(start, arguments, unbroken, tmp_path):
    out, chance = tmp_path / "run", random.Random(0)
    for how in (signal.SIGKILL, signal.SIGINT, signal.SIGKILL):
        before, process = records(out), start()
        enough = len(before) + chance.randint(1, 15)
        wait_for(process, lambda: len(list(out.glob("records/*/*.npz"))) >= enough)  # noqa: B023
        time.sleep(chance.uniform(0, 0.05))
        process.send_signal(how)
        assert process.wait(60) == (130 if how == signal.SIGINT else -how)
        assert before.items() <= records(out).items() and cm.load_run(out).manifest["analyses"]
    assert "Traceback" not in (tmp_path / "log").read_text()
    before = records(out)
    cut = out / min(before)
    cut.write_bytes(cut.read_bytes()[:-30])
    (stale := out / "records" / ".left.part").touch()
    os.utime(stale, (0, 0))
    assert main(arguments(out)) == 0 and not stale.exists()
    assert {path for path in before if records(out)[path] != before[path]} == {min(before)}
    assert_same(out, unbroken)


@once
@pytest.mark.parametrize("room", [300, 6000, 200_000])
@pytest.mark.slow
def test_a_full_disk_is_one_line_and_the_study_goes_on_later(room, arguments, unbroken, tmp_path, capsys):
    """Past `room` bytes in a file, the kernel cuts the write short and refuses the rest, as a full disk does."""
    resource = pytest.importorskip("resource")
    assert main(arguments(tmp_path, "--skip", "ablation,probes,stages,formats")) == 0
    limits, before = resource.getrlimit(resource.RLIMIT_FSIZE), records(tmp_path)
    capsys.readouterr()
    try:
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
        status = main(arguments(tmp_path))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    last = capsys.readouterr().err.splitlines()[-1]
    assert status == 1 and "error: Cannot write" in last and os.strerror(errno.EFBIG) in last
    assert not list(tmp_path.rglob("*.part")) and before == records(tmp_path) and cm.load_run(tmp_path)["accuracy"]
    if room == 6000:
        assert main(arguments(tmp_path)) == 0
        assert_same(tmp_path, unbroken)


@once
@pytest.mark.slow
def test_shards_leave_the_merge_nothing_to_run(start, arguments, unbroken, tmp_path, capsys):
    out = tmp_path / "run"
    assert main(arguments(out, "--shard", "1/3")) == 0 and "wait for other shards" in capsys.readouterr().err
    assert 0 < len(records(out)) < len(records(unbroken)) / 2 and not (out / "results").exists()
    assert main(arguments(out, "--shard", "2/3", "--seed", 1)) == 1 and "different study" in capsys.readouterr().err
    # Two processes at once, and then rounds as a job array would run them.
    assert [process.wait(400) for process in [start("--shard", "2/3"), start("--shard", "3/3")]] == [0, 0]
    for shard in [0, 1, 2] * 2:
        assert main(arguments(out, "--shard", f"{shard}/3")) == 0
    before = records(out)
    assert main(arguments(out)) == 0 and records(out) == before and before.keys() == records(unbroken).keys()
    assert_same(out, unbroken)


@once
@pytest.mark.slow
def test_ray_redoes_a_dead_workers_examples(start, unbroken, tmp_path):
    pytest.importorskip("ray")
    process = start("--executor", "ray", "--workers", 2)

    def holders(doing=""):
        titles = {child: child.as_dict(["cmdline"])["cmdline"] for child in process.children(recursive=True)}
        return [child for child, title in titles.items() if f"ray::ModelHolder{doing}" in " ".join(title or ())]

    wait_for(process, lambda: records(tmp_path / "run") and holders(".perform"))
    assert len(holders()) == 2 and not any("dashboard.py" in str(c.cmdline()) for c in process.children(True))
    assert {holder.nice() for holder in holders()} == {process.nice()}
    wait_for(process, lambda: [victim.kill() for victim in holders(".perform")[:1]])
    assert process.wait(400) == 0, (tmp_path / "log").read_text()
    assert "A worker died" in (tmp_path / "log").read_text()
    assert_same(tmp_path / "run", unbroken)


@once
def test_bad_ways_to_spread_a_study(arguments, tmp_path, capsys):
    for message, more in [
        *(("--shard takes I/N", ["--shard", text]) for text in ("5/4", "0/0", "3", "-1/2", "")),
        ("add --executor ray", ["--workers", 2]),
        ("leave out --shard", ["--executor", "ray", "--shard", "1/2"]),
        ("Choose from local, ray", ["--executor", "slurm"]),
    ]:
        assert main(arguments(tmp_path / "run", *more)) == 1 and message in capsys.readouterr().err
    assert not (tmp_path / "run").exists()


@once
@pytest.mark.slow
def test_a_dry_run_writes_nothing_and_counts_the_work(arguments, unbroken, tmp_path, capsys, monkeypatch):
    """At one second for a token, the estimate is a count that the real run can be held to."""
    monkeypatch.setattr(forecast, "Rates", lambda token, step, kind=forecast.Rates: kind(1, 0))
    assert main(arguments(tmp_path / "run", "--dry-run")) == 0 and not (tmp_path / "run").exists()
    hours = re.search(r"About ([\d.]+) h for 6 analyses", capsys.readouterr().out)
    work, run = [], packed.PackedPass.run
    count = lambda self: (work.extend(len(b) * (1 - b.layer / 3) for b in self.branches), run(self))  # noqa: E731
    monkeypatch.setattr(packed.PackedPass, "run", count)
    assert main(arguments(tmp_path / "run")) == 0 and 0.5 < float(hours[1]) * 3600 / sum(work) < 2
    assert main(arguments(unbroken, "--dry-run")) == 0 and "0 s for 0 analyses" in capsys.readouterr().out


@once
def test_a_dry_run_leaves_out_the_pairs_that_have_no_gap(folder_of, model_of, tmp_path, command, monkeypatch):
    monkeypatch.setattr(forecast, "Rates", lambda token, step, kind=forecast.Rates: kind(1, 0))
    settings = settings_for("paper", tables=12, rows=(3, 3), columns=(3, 3))
    worker = Worker(model_of("llama", initializer_range=0.3), settings, tmp_path)
    swept = len(STEPS["stages-row-swap"].run(worker.context).data["example"])
    assert 0 < swept < 12
    assert share_with_gap(worker, "row", "swap") == swept / 12

    def hours(**weights):
        options = ["--preset", "paper", "--rows", 3, "--columns", 3, "--only", "stages-row-swap", "--dry-run"]
        _, out, _ = command("study", "--model", folder_of("llama", **weights), "--out", tmp_path / "run", *options)
        return float(re.search(r"stages-row-swap +([\d.]+) h", out)[1])

    assert hours(initializer_range=0.002) < 0.7 * hours(initializer_range=0.3)
