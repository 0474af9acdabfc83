"""Options and fixtures for testing claims. pytest loads this for every run, so it imports nothing heavy."""

from collections.abc import Callable, Generator
from pathlib import Path
from typing import Any, cast

import pytest

from cellmech.errors import AnalysisFailedError, CellmechError, InconclusiveError, NotApplicableError, NotRunError


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("cellmech")
    group.addoption("--cellmech-model", metavar="NAME", help="The model whose claims are tested.")
    group.addoption("--cellmech-revision", metavar="REF", help="A branch, tag or commit of that model on the hub.")
    group.addoption("--cellmech-run", metavar="DIR", help="A saved study to test; with a model, where to keep it.")
    group.addoption("--cellmech-preset", default="quick", help="quick or paper.")
    group.addoption("--cellmech-tables", type=int, metavar="N", help="How many tables.")
    group.addoption("--cellmech-dtype", default="auto", help="float32, bfloat16, float16 or auto.")
    group.addoption("--cellmech-device", help="By default CUDA, where there is one.")


def _or_stop(make: Callable[[], Any]) -> Any:
    """Call `make`, and end the test run with one line if it meets a user's mistake.

    Otherwise every claim would print the same traceback.
    """
    try:
        return make()
    except CellmechError as error:
        pytest.exit(f"cellmech: {error}", pytest.ExitCode.USAGE_ERROR)


def _sources(config: pytest.Config) -> tuple[str | None, str | None]:
    """Return the model's name and the study's folder. A study given as the model is read as a study."""
    model, run = config.getoption("cellmech_model"), config.getoption("cellmech_run")
    if model and (Path(model) / "study.json").is_file():
        return None, model
    return model, run


@pytest.fixture(scope="session")
def cellmech_model(pytestconfig: pytest.Config) -> Any:
    """Load the model named by --cellmech-model."""
    if not (name := _sources(pytestconfig)[0]):
        pytest.skip("needs --cellmech-model NAME")
    from cellmech.engine.backends.loading import load_model

    options = {option: pytestconfig.getoption(f"cellmech_{option}") for option in ("device", "dtype", "revision")}
    source = Path(name).resolve() if Path(name).is_dir() else name
    return _or_stop(lambda: load_model(source, **options))


@pytest.fixture(scope="session")
def cellmech_results(pytestconfig: pytest.Config, request: pytest.FixtureRequest) -> Any:
    """Give results by analysis name. With a model, each is run when first asked for, and cached on disk."""
    name, folder = _sources(pytestconfig)
    if not name:
        if not folder:
            pytest.skip("needs --cellmech-model NAME or --cellmech-run DIR")
        from cellmech.results.saved_run import load_run

        return _or_stop(lambda: load_run(str(folder)))

    from cellmech.engine.backends.models import checksum
    from cellmech.hashing import digest
    from cellmech.study.folder import settings_in
    from cellmech.study.running import Study
    from cellmech.study.worker import Worker

    preset, tables = (pytestconfig.getoption(f"cellmech_{option}") for option in ("preset", "tables"))
    model = request.getfixturevalue("cellmech_model")
    if not folder:
        identity = model.cfg.model_name, type(model).__name__, str(model.cfg.dtype), checksum(model)
        key, cache = f"cellmech-{digest(identity, preset, tables)}", getattr(pytestconfig, "cache", None)
        folder = cache.mkdir(key) if cache else request.getfixturevalue("tmp_path_factory").mktemp(key)
    path = Path(str(folder))
    return _or_stop(lambda: Study(Worker(model, settings_in(path, preset, tables=tables), path), path))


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
        pytest.skip(_skip_reason(error, cast(pytest.Function, item).funcargs["cellmech_results"]))


@pytest.fixture(scope="session")
def cellmech_verify(cellmech_results: Any) -> Callable[..., None]:
    """Give a function that passes, fails or skips the test, by the verdict on claims or on your own checks."""
    from cellmech.claims.verdicts import Check, Claim

    def verify(*given: Claim | Check) -> None:
        __tracebackhide__ = True
        checks = [check for check in given if isinstance(check, Check)]
        claims = [claim for claim in given if isinstance(claim, Claim)]
        if checks or not claims:
            claims.append(Claim("your claim", "", "", "", lambda _: checks))
        verdicts = [claim.judge(cellmech_results) for claim in claims]
        if failed := [str(verdict) for verdict in verdicts if verdict.outcome == "fails" or verdict.broken]:
            pytest.fail("\n".join(failed), pytrace=False)
        if undecided := [str(verdict) for verdict in verdicts if verdict.outcome != "holds"]:
            pytest.skip("\n".join(undecided))

    return verify
