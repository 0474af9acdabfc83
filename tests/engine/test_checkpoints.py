import json
import shlex
import shutil

import pytest
import tiny
import torch
from huggingface_hub import constants

import cellmech as cm
from cellmech.engine.backends import checkpoints
from cellmech.engine.backends.models import checksum, describe, encoder_for
from cellmech.results.commands import study_command

NAME, MAIN, EARLY = "someone/model", "a" * 40, "b" * 40
TOKENS = torch.arange(300, 320)[None]


@pytest.fixture
def hub(folder_of, tmp_path, monkeypatch):
    """A cache of the hub, read offline, in which a model has a main branch, and another with its own tokenizer."""
    repository = tmp_path / "hub" / "models--someone--model"
    (repository / "refs").mkdir(parents=True)
    early = folder_of("llama", seed=1, style="sentencepiece")
    for branch, commit, folder in [("main", MAIN, folder_of("llama")), ("step1", EARLY, early)]:
        shutil.copytree(folder, repository / "snapshots" / commit)
        (repository / "refs" / branch).write_text(commit)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    return repository


def assert_same_logits(model, reference):
    torch.testing.assert_close(model(TOKENS).detach(), reference(TOKENS).logits, atol=5e-5, rtol=0)


@pytest.mark.parametrize(("revision", "commit", "seed"), [(None, MAIN, 0), ("step1", EARLY, 1), (EARLY, EARLY, 1)])
def test_a_revision_gives_its_weights_its_tokenizer_and_its_commit(hub, reference_of, revision, commit, seed):
    model = cm.load_model(NAME, revision=revision)
    assert_same_logits(model, reference_of("llama", seed=seed))
    assert (describe(model)["name"], describe(model)["revision"]) == (NAME, commit)
    own = tiny.tokenizer("sentencepiece" if seed else "byte-level")
    assert list(encoder_for(model).encode("What is the").ids) == own("What is the")["input_ids"]


def test_a_mirror_whose_listing_is_ahead_of_its_files_gives_the_commit_that_it_holds(hub, monkeypatch):
    download = checkpoints.snapshot_download

    def from_the_mirror(name, revision, **options):
        return download(name, revision=revision or "f" * 40, **options)

    monkeypatch.setattr(checkpoints, "snapshot_download", from_the_mirror)
    assert checkpoints.find_checkpoint(NAME).commit == MAIN


def test_provenance_keeps_its_commit_when_main_moves_on(hub):
    model = cm.load_model(NAME)
    (hub / "refs" / "main").write_text(EARLY)
    assert describe(model)["revision"] == MAIN


@pytest.mark.skipif(tiny.HOOKED, reason="needs the bridge")
def test_a_bridge_that_the_user_booted_is_traced_to_its_commit(hub):
    from transformer_lens.model_bridge import TransformerBridge
    from transformers import AutoModelForCausalLM

    def boot(**options):
        return TransformerBridge.boot_transformers(NAME, device="cpu", **options)

    early = boot(revision="step1", dtype=torch.bfloat16)
    assert describe(early)["revision"] == EARLY
    assert encoder_for(early).encode("What").ids[0] == 0
    assert describe(boot())["revision"] == MAIN
    assert describe(boot(hf_model=AutoModelForCausalLM.from_pretrained(NAME, revision="step1")))["revision"] == EARLY
    assert describe(boot(hf_model=tiny.build("llama", seed=2)))["revision"] == ""


@pytest.mark.slow
def test_a_study_resumes_only_on_its_own_revision(hub, study, tmp_path, command):
    assert study("--only", "accuracy", "--revision", "step1", model=NAME)[0] == 0
    status, _, lines = study("--only", "accuracy", model=NAME)
    assert status != 0 and f"pass --revision {EARLY}" in lines[-1]
    printed = study_command(cm.load_run(tmp_path / "run"), only="accuracy")
    assert "--revision step1" in printed
    assert command(*shlex.split(printed)[1:])[0] == 0


@pytest.mark.parametrize("name", ["study", "heads", "circuit", "explain", "check"])
def test_every_command_passes_its_revision_on(hub, command, tmp_path, name):
    (tmp_path / "table.csv").write_text("name,size\nash,3\nelm,4\n")
    more = {
        "study": ["--out", tmp_path / "run"],
        "explain": [tmp_path / "table.csv", "--row", "ash", "--column", "size", "--out", tmp_path / "page.html"],
    }
    model = [NAME] if name == "check" else ["--model", NAME]
    status, _, lines = command(name, *more.get(name, []), *model, "--revision", "step9")
    assert status != 0 and len(lines) == 1 and "step9" in lines[0]


@pytest.mark.parametrize("name", ["pythia-160m", NAME])
def test_a_folder_wins_over_an_alias_and_over_the_hub(hub, folder_of, reference_of, tmp_path, monkeypatch, name):
    shutil.copytree(folder_of("qwen2"), tmp_path / name)
    monkeypatch.chdir(tmp_path)
    model = cm.load_model(name)
    monkeypatch.chdir(hub)
    assert_same_logits(model, reference_of("qwen2"))
    assert describe(model)["revision"] == ""
    assert checksum(model) == checksum(cm.load_model(folder_of("qwen2")))


def test_a_folder_has_no_revisions(folder_of):
    with pytest.raises(cm.CellmechError, match="only a model on the hub has revisions"):
        cm.load_model(folder_of("llama"), revision="step1")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"peft_type": "PREFIX_TUNING"}, "not a plain LoRA"),
        ({"peft_type": "LORA"}, "names no base"),
        ({"peft_type": "LORA", "base_model_name_or_path": "/gone/away"}, "needs /gone/away"),
        ({"peft_type": "LORA", "base_model_name_or_path": NAME}, "never unpickles"),
    ],
)
def test_an_adapter_that_cannot_be_loaded_is_refused(hub, tmp_path, settings, message):
    (tmp_path / "adapter_config.json").write_text(json.dumps(settings))
    (tmp_path / "adapter_model.bin").touch()
    with pytest.raises(cm.CellmechError, match=message):
        cm.load_model(tmp_path)


def test_the_pytest_plugin_passes_its_revision_on(hub, tmp_path, capsys):
    (tmp_path / "test_own.py").write_text("def test_loads(cellmech_model):\n    assert cellmech_model\n")
    options = [str(tmp_path / "test_own.py"), "--import-mode=importlib", "--cellmech-model", NAME]
    assert pytest.main([*options, "--cellmech-revision", "step9"]) == pytest.ExitCode.USAGE_ERROR
    assert "step9" in "".join(capsys.readouterr())
