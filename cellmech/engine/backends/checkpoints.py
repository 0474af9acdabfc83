"""Where a model's files are, and which commit of the hub they belong to."""

import json
import re
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from huggingface_hub import constants, hf_hub_download, snapshot_download, try_to_load_from_cache
from huggingface_hub.errors import EntryNotFoundError
from jaxtyping import Float
from safetensors import safe_open
from torch import Tensor

from cellmech.errors import ModelError
from cellmech.files import as_path
from cellmech.references.saving import source_of

_CONFIGS = ["config.json", "adapter_config.json"]
_WEIGHTS = ["model*.safetensors", "adapter_model.safetensors"]
_TOKENIZER = ["*.json", "*.txt", "*.jinja", "*.model", "*.tiktoken"]
_COMPARED_ROWS = 512


@dataclass(frozen=True)
class Checkpoint:
    """A checkpoint is a folder of a model's files: the user's own, or one commit's in the hub's cache.

    `revision` is the branch, tag or commit that was asked for. A LoRA adapter has a `base`.
    """

    name: str
    folder: Path
    commit: str = ""
    revision: str | None = None
    base: "Checkpoint | None" = None

    def file(self, name: str) -> Path | None:
        """Find one of the model's files, which an adapter may leave to its base."""
        if (self.folder / name).is_file():
            return self.folder / name
        return self.base.file(name) if self.base else None

    def fetch(self, with_code: bool = False) -> None:
        """Download what loading needs, and refuse weights that are not safetensors."""
        if self.commit:
            _download(self.name, self.commit, _WEIGHTS + _TOKENIZER + (["*.py"] if with_code else []))
        if not any(self.folder.glob(_WEIGHTS[1] if self.base else _WEIGHTS[0])):
            raise ModelError(f"{self.name} has no safetensors weights, and cellmech never unpickles; convert it.")
        if self.base:
            self.base.fetch(with_code)


def _download(name: str, revision: str | None, files: list[str]) -> Path:
    return Path(snapshot_download(name, revision=revision, allow_patterns=files, ignore_patterns=["*/*"]))


def _commit_of(name: str, revision: str | None) -> str | None:
    """Name the commit that transformers would load: the one that serves the model's configuration.

    A mirror of the hub may list a newer commit than it holds. An adapter has no such file, and keeps its revision.
    """
    try:
        return Path(hf_hub_download(name, _CONFIGS[0], revision=revision)).parent.name
    except EntryNotFoundError:
        return revision


def _locate(name: str, revision: str | None) -> Checkpoint:
    folder = as_path(source_of(name))
    if folder.is_dir():
        if revision is not None:
            raise ModelError(f"{name} is on this machine, and only a model on the hub has revisions; leave that out.")
        # TransformerLens would read a relative path such as `pythia-160m` as its alias for a model on the hub.
        return Checkpoint(name, folder.resolve())
    folder = _download(name, _commit_of(name, revision), _CONFIGS)
    return Checkpoint(name, folder, folder.name, revision)


def find_checkpoint(name: str, revision: str | None = None) -> Checkpoint:
    """Find a folder of this name, or else the hub's model, of which only the configuration is fetched."""
    checkpoint = _locate(name, revision)
    if adapter := checkpoint.file("adapter_config.json"):
        checkpoint = replace(checkpoint, base=_base_of(checkpoint, json.loads(adapter.read_text(encoding="utf-8"))))
    if not checkpoint.file("config.json"):
        raise ModelError(f"{name} has no config.json; give a model saved by transformers, or a LoRA adapter.")
    return checkpoint


def _base_of(adapter: Checkpoint, settings: dict[str, str | None]) -> Checkpoint:
    if settings.get("peft_type") != "LORA" or settings.get("alora_invocation_tokens"):
        raise ModelError(f"{adapter.name} is not a plain LoRA adapter; merge it into its base model, and save that.")
    if adapter.file("config.json"):
        remedy = "move the adapter's files to a folder of their own"
        raise ModelError(f"{adapter.name} holds both a model and an adapter; {remedy}.")
    name, remedy = settings.get("base_model_name_or_path"), "set base_model_name_or_path in its adapter_config.json"
    if not name:
        raise ModelError(f"The adapter {adapter.name} names no base model; {remedy}.")
    try:
        return _locate(name, settings.get("revision"))
    except (OSError, ValueError) as error:
        raise ModelError(f"The adapter {adapter.name} needs {name}, which was not found; {remedy}.") from error


def trace_checkpoint(name: str, embedding: Float[Tensor, "vocab d_model"], hints: list[str]) -> Checkpoint | None:
    """Find the files of a model that the user loaded, without the network.

    Neither TransformerLens nor transformers keeps the commit, so it is the cached one that holds this embedding.
    Of several, one that is named in the paths of `hints` comes first, and then main. If none does, no commit is named.
    """
    folder = as_path(source_of(name))
    if folder.is_dir():
        return Checkpoint(name, folder.resolve())
    if not re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)?", name):
        return None
    config = try_to_load_from_cache(name, "config.json")
    main = Path(config).parent if isinstance(config, str) else None
    snapshots = sorted(Path(constants.HF_HUB_CACHE, "--".join(["models", *name.split("/")])).glob("snapshots/*"))
    snapshots.sort(key=lambda snapshot: (not any(snapshot.name in hint for hint in hints), snapshot != main))
    for snapshot in snapshots:
        if _holds(snapshot, embedding):
            return Checkpoint(name, snapshot, snapshot.name)
    return Checkpoint(name, main) if main else None


def _holds(folder: Path, matrix: Tensor) -> bool:
    """Say whether a folder's weights have a matrix that begins as this one does, once it is in the same dtype."""
    rows = matrix[:_COMPARED_ROWS].cpu()
    for file in folder.glob("*.safetensors"):
        with safe_open(file, "pt") as weights:
            for stored in map(weights.get_slice, weights.keys()):
                same_shape = tuple(stored.get_shape()) == matrix.shape
                if same_shape and torch.equal(stored[: len(rows)].to(rows.dtype), rows):
                    return True
    return False
