"""Options and fixtures for testing claims. pytest loads this for every run, so it imports nothing heavy."""

from collections.abc import Callable, Generator
from typing import Any, NoReturn, cast

import pytest

from cellmech.errors import (
    AnalysisFailedError,
    CellmechError,
    InconclusiveError,
    InputError,
    NotApplicableError,
    NotRunError,
)
from cellmech.files import as_path

_PINS = pytest.StashKey[dict[str, Any]]()
_TESTED = pytest.StashKey[set[str]]()


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("cellmech")
    group.addoption("--cellmech-model", metavar="NAME", help="The model whose claims are tested.")
    group.addoption("--cellmech-revision", metavar="REF", help="A branch, tag or commit of that model on the hub.")
    group.addoption("--cellmech-run", metavar="DIR", help="A saved study to test; with a model, where to keep it.")
    group.addoption("--cellmech-preset", default="quick", help="brief, quick or paper.")
    group.addoption("--cellmech-tables", type=int, metavar="N", help="How many tables.")
    group.addoption("--cellmech-dtype", default="auto", help="float32, bfloat16, float16 or auto.")
    group.addoption("--cellmech-device", help="By default CUDA, where there is one.")
    group.addoption("--cellmech-seed", type=int, metavar="N", help="Decides the tables. By default 0.")
    group.addoption("--cellmech-strict", action="store_true", help="Fail, and not skip, what could not be judged.")
    group.addoption("--cellmech-expect", metavar="FILE", help="Verdicts to keep to: cellmech claims --format json.")


def pytest_configure(config: pytest.Config) -> None:
    """Read the pinned verdicts, so that a bad file stops the run before a model is loaded."""
    if (path := config.getoption("cellmech_expect")) is None:
        return
    from cellmech.claims.pins import read_pins

    if not any(_sources(config)):
        raise pytest.UsageError("cellmech: --cellmech-expect needs --cellmech-model NAME or --cellmech-run DIR.")
    try:
        config.stash[_PINS] = read_pins(path)
    except CellmechError as error:
        raise pytest.UsageError(f"cellmech: {error}") from error
    config.stash[_TESTED] = set()
    config.pluginmanager.register(_UntestedPins(config))


def _worker(config: pytest.Config) -> str | None:
    """Name this process, if it is one of pytest-xdist's workers."""
    return getattr(config, "workerinput", {}).get("workerid")


class _UntestedPins:
    """Fails a run that would pass without having tested any pin or, under --cellmech-strict, every pin."""

    def __init__(self, config: pytest.Config) -> None:
        self._config, self._tested, self._complaint = config, config.stash[_TESTED], ""

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self) -> Generator[None, Any, Any]:
        report = yield
        # Reports are all that pytest-xdist's workers send back.
        report.cellmech_pins = sorted(self._tested)
        return report

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._tested.update(getattr(report, "cellmech_pins", ()))

    def pytest_sessionfinish(self, session: pytest.Session, exitstatus: int) -> None:
        config = self._config
        if exitstatus != pytest.ExitCode.OK or config.getoption("collectonly") or _worker(config):
            return
        untested = [name for name in config.stash[_PINS] if name not in self._tested]
        if not self._tested:
            self._complaint = "no pinned verdict was tested; add --pyargs cellmech.claims, and check any -k."
        elif untested and config.getoption("cellmech_strict"):
            self._complaint = (
                f"pinned, but not tested (--cellmech-strict): {', '.join(untested)}; "
                "run all of --pyargs cellmech.claims, or delete those pins."
            )
        if self._complaint:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if self._complaint:
            terminalreporter.write_line(f"FAILED cellmech: {self._complaint}", red=True)


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    """Run a test that takes `cellmech_claim` for each pinned name or, without pins, for each claim."""
    if "cellmech_claim" in metafunc.fixturenames:
        from cellmech.claims.registry import CLAIMS

        metafunc.parametrize("cellmech_claim", list(metafunc.config.stash.get(_PINS, CLAIMS)))


def _not_judged(config: pytest.Config, reason: str) -> NoReturn:
    """Skip the test or, under --cellmech-strict, fail it."""
    __tracebackhide__ = True
    if config.getoption("cellmech_strict"):
        pytest.fail(f"could not be judged (--cellmech-strict): {reason}", pytrace=False)
    pytest.skip(reason)


def _or_stop(config: pytest.Config, make: Callable[[], Any]) -> Any:
    """Call `make`, and end the test run with one line if it meets a user's mistake.

    Otherwise every claim would print the same traceback.
    """
    try:
        return make()
    except CellmechError as error:
        message = f"cellmech: {error}"
    if _worker(config):
        # pytest-xdist drops the message of a worker that exits.
        pytest.fail(message, pytrace=False)
    pytest.exit(message, pytest.ExitCode.USAGE_ERROR)


def _is_only_a_study(folder: str) -> bool:
    """A model's own folder may hold a study too, of weights that have since been replaced."""
    names = "study.json", "config.json", "adapter_config.json"
    return [name for name in names if (as_path(folder) / name).is_file()] == ["study.json"]


def _sources(config: pytest.Config) -> tuple[str | None, str | None]:
    """Return the model's name and the study's folder. A study given as the model is read as a study."""
    model, run = config.getoption("cellmech_model"), config.getoption("cellmech_run")
    if model and _is_only_a_study(model):
        return None, model
    return model, run


@pytest.fixture(scope="session")
def cellmech_model(pytestconfig: pytest.Config) -> Any:
    """Load the model named by --cellmech-model."""
    if not (name := _sources(pytestconfig)[0]):
        _not_judged(pytestconfig, "needs --cellmech-model NAME")
    from cellmech.engine.backends.loading import load_model

    options = {option: pytestconfig.getoption(f"cellmech_{option}") for option in ("device", "dtype", "revision")}
    source = as_path(name).resolve() if as_path(name).is_dir() else name
    return _or_stop(pytestconfig, lambda: load_model(source, **options))


def _check_analysis(name: str) -> None:
    from cellmech.study.plan import check_analysis

    check_analysis(name)


def _saved_study(config: pytest.Config, folder: str) -> Any:
    from cellmech.results.saved_run import load_run

    run, seed = load_run(folder), config.getoption("cellmech_seed")
    if seed not in (None, stored := run.manifest["settings"]["seed"]):
        raise InputError(f"{folder} was made with seed {stored}; to try another, give --cellmech-model and no run.")
    revision = config.getoption("cellmech_revision")
    if revision not in (None, run.model["revision"], run.model.get("asked_revision")):
        raise InputError(f"{folder} was not made with revision {revision}; give --cellmech-model and no run.")
    return run


def _live_study(config: pytest.Config, request: pytest.FixtureRequest, folder: str | None) -> Any:
    from cellmech.engine.backends.models import checksum
    from cellmech.hashing import digest
    from cellmech.study.folder import settings_in
    from cellmech.study.progress import WithProgress
    from cellmech.study.running import Study
    from cellmech.study.worker import Worker

    preset, tables, seed = (config.getoption(f"cellmech_{option}") for option in ("preset", "tables", "seed"))
    model = request.getfixturevalue("cellmech_model")
    if not folder:
        identity = model.cfg.model_name, type(model).__name__, str(model.cfg.dtype), checksum(model)
        key, cache = f"cellmech-{digest(identity, preset, tables, seed)}", getattr(config, "cache", None)
        # Only one process at a time may run a study in a folder.
        key += _worker(config) or ""
        folder = cache.mkdir(key) if cache else request.getfixturevalue("tmp_path_factory").mktemp(key)
    path = as_path(str(folder))
    return Study(WithProgress(Worker(model, settings_in(path, preset, tables=tables, seed=seed), path)), path)


@pytest.fixture(scope="session")
def cellmech_results(pytestconfig: pytest.Config, request: pytest.FixtureRequest) -> Any:
    """Give results by analysis name. With a model, each is run when first asked for, and cached on disk."""
    name, folder = _sources(pytestconfig)
    if name:
        results = _or_stop(pytestconfig, lambda: _live_study(pytestconfig, request, folder))
    elif folder:
        results = _or_stop(pytestconfig, lambda: _saved_study(pytestconfig, folder))
    else:
        _not_judged(pytestconfig, "needs --cellmech-model NAME or --cellmech-run DIR")
    results.check_name = _check_analysis
    return results


def _skip_reason(error: CellmechError, results: Any) -> str:
    """Say why a result is absent and, if its analysis was not run, which command runs it."""
    from cellmech.results.commands import study_command

    if isinstance(error, NotRunError) and (command := study_command(results, only=error.analysis)):
        return f"not run: {error}. Run: {command}"
    return str(error)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, object, object]:
    """Skip a test of the user's own if a result that it reads is inconclusive or not applicable."""
    try:
        return (yield)
    except (InconclusiveError, NotApplicableError) as error:
        if isinstance(error, AnalysisFailedError) or "cellmech_results" not in getattr(item, "fixturenames", ()):
            raise
        _not_judged(item.config, _skip_reason(error, cast(pytest.Function, item).funcargs["cellmech_results"]))


@pytest.fixture(scope="session")
def cellmech_verify(cellmech_results: Any, pytestconfig: pytest.Config) -> Callable[..., None]:
    """Give a function that passes, fails or skips the test, by the verdict on claims or on your own checks.

    A claim may be given by name. One that is pinned passes if its verdict is the pinned one, whatever that is.
    """
    from cellmech.claims.pins import departure
    from cellmech.claims.registry import CLAIMS
    from cellmech.claims.verdicts import Check, Claim

    pins = pytestconfig.stash.get(_PINS, {})

    def verify(*given: Claim | Check | str) -> None:
        __tracebackhide__ = True
        checks, claims, failed = [], [], []
        for one in given:
            if isinstance(one, Check):
                checks.append(one)
            elif (name := one if isinstance(one, str) else one.name) in pins:
                pytestconfig.stash[_TESTED].add(name)
                failed += departure(pins[name], cellmech_results)
            else:
                claims.append(CLAIMS[one] if isinstance(one, str) else one)
        if checks or not given:
            claims.append(Claim("your claim", "", "", "", lambda _: checks))
        verdicts = [claim.judge(cellmech_results) for claim in claims]
        failed += [str(verdict) for verdict in verdicts if verdict.outcome == "fails" or verdict.broken]
        if failed:
            pytest.fail("\n".join(failed), pytrace=False)
        if undecided := [str(verdict) for verdict in verdicts if verdict.outcome != "holds"]:
            _not_judged(pytestconfig, "\n".join(undecided))

    return verify
