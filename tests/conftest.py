import gc
import os
from functools import cache
from pathlib import Path

import pytest
from filelock import FileLock
from hypothesis import settings

pytest.register_assert_rewrite("support")
settings.register_profile("quick", derandomize=True, max_examples=40, deadline=None, database=None)
settings.load_profile("quick")
os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")


def pytest_generate_tests(metafunc):
    """A test that takes `architecture` runs on each one that the installed TransformerLens can load."""
    given = [mark.args[0] for mark in metafunc.definition.iter_markers("parametrize")]
    if "architecture" in metafunc.fixturenames and not any("architecture" in names for names in given):
        import tiny

        metafunc.parametrize("architecture", tiny.LOADABLE)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        # Whole studies, the matrix's among them, are too costly to repeat, and each analysis has tests of its own.
        uses = set(item.fixturenames)
        if uses & {"folder_of", "wired_folder", "trained"} and not uses & {"open_page", "random_study", "study_of"}:
            item.add_marker("model")
        if uses & {"trained", "random_study"}:
            item.add_marker("slow")


def pytest_collection_finish():
    """Hides what torch and transformers imported from the garbage collector, which would walk it again and again."""
    gc.freeze()


@pytest.fixture(scope="session")
def folder_of(tmp_path_factory):
    """The folder of a tiny model, by architecture."""
    import tiny

    @cache
    def folder(architecture, seed=0, style="byte-level", **overrides):
        return tiny.save(tiny.build(architecture, seed, **overrides), tmp_path_factory.mktemp("model"), style)

    return folder


@pytest.fixture(scope="session")
def model_of(folder_of):
    """A tiny model as cellmech loads it. Tests share these, so leave them as they were."""
    import tiny
    from support.families import FAMILIES, UNLOADABLE

    import cellmech as cm

    bridge_only = {name for name, family in FAMILIES.items() if family.hooked == UNLOADABLE}

    @cache
    def model(architecture, **options):
        if tiny.HOOKED and architecture in bridge_only:
            pytest.skip(f"HookedTransformer cannot load {architecture}")
        return cm.load_model(folder_of(architecture, **options))

    return model


@pytest.fixture(scope="session")
def reference_of(folder_of):
    """The same weights in plain transformers, on the CPU: the independent answer."""
    from transformers import AutoModelForCausalLM

    @cache
    def reference(architecture, **options):
        folder = folder_of(architecture, **options)
        model = AutoModelForCausalLM.from_pretrained(folder, attn_implementation="eager")
        return model.eval().requires_grad_(False)

    return reference


@pytest.fixture(scope="session")
def wired_folder(tmp_path_factory):
    """The folder of a reference model, of one of their variants, or of `"random"` weights of the same shape."""
    from cellmech.references.models import REFERENCES, VARIANTS
    from cellmech.references.saving import save_random, save_reference

    @cache
    def folder(name):
        own = tmp_path_factory.mktemp("wired")
        return str(save_random(own) if name == "random" else save_reference((REFERENCES | VARIANTS)[name], own))

    return folder


@pytest.fixture(scope="session")
def wired(wired_folder):
    """One of those as cellmech loads it, such as `wired("counting")`. Tests share these, so leave them as they were."""
    import cellmech as cm

    return cache(lambda name: cm.load_model(wired_folder(name)))


@pytest.fixture(scope="session")
def llama(model_of):
    return model_of("llama")


@pytest.fixture(scope="session")
def trained():
    import tiny

    import cellmech as cm

    try:
        return cm.load_model(tiny.TRAINED)
    except cm.CellmechError as error:
        if os.environ.get("CI"):
            raise
        pytest.skip(f"the trained model is not to be had: {error}")


@pytest.fixture(scope="session")
def random_study(folder_of, tmp_path_factory):
    """The folder of a whole quick study, on a model whose random weights are large enough to give gaps."""
    from cellmech.cli import main

    # It is the costliest fixture, so parallel workers share one.
    base = tmp_path_factory.getbasetemp()
    out = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "random-study"
    options = ["--tables", "30", "--questions", "6", "--stage-two", "2-3", "--dtype", "float32"]
    with FileLock(out.with_suffix(".lock")):
        if not out.with_suffix(".done").exists():
            model = folder_of("olmoe", num_hidden_layers=6, initializer_range=0.3)
            assert main(["study", "--model", model, "--out", str(out), *options]) == 0
            out.with_suffix(".done").touch()
    return out


@pytest.fixture(scope="session")
def open_page():
    """Opens a file in headless Chromium, and gives the page with its console errors and its requests."""
    import shutil

    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("Chromium is not on PATH")
    quiet = [
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
        "--disable-quic",
    ]
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=chromium, args=quiet)

        def opened(path):
            page, errors, requests = browser.new_page(offline=True), [], []
            url = Path(path).resolve().as_uri()
            page.on("console", lambda message: errors.append(message.text) if message.type == "error" else None)
            page.on("pageerror", lambda error: errors.append(str(error)))
            page.on("request", lambda request: requests.append(request.url) if request.url != url else None)
            page.goto(url, timeout=120_000)
            return page, errors, requests

        yield opened
        browser.close()


@pytest.fixture
def command(capsys):
    """Runs the command line, and gives its status, stdout and the lines of stderr."""
    from cellmech.cli import main

    def run(*arguments):
        capsys.readouterr()
        status = main([str(argument) for argument in arguments])
        out, err = capsys.readouterr()
        return status, out, err.strip().splitlines()

    return run


@pytest.fixture
def study(command, folder_of, tmp_path):
    """Runs `cellmech study` on six tables and a tiny model."""

    def run(*more, model=None, out=None):
        model = model or folder_of("llama", initializer_range=0.3)
        return command(
            "study", "--model", model, "--out", out or tmp_path / "run", "--dtype", "float32", "--tables", 6, *more
        )

    return run
