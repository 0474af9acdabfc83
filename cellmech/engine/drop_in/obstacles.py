"""What keeps a sweep from the engine, and telling the user so once."""

import warnings
from collections.abc import Collection
from typing import Any
from weakref import WeakKeyDictionary

from jaxtyping import Int
from torch import Tensor
from transformer_lens.utilities import get_attention_mask

from cellmech.engine.backends.adapter import Adapter, Model
from cellmech.engine.checking import packing_problem
from cellmech.errors import CellmechWarning, NotApplicableError

_said: WeakKeyDictionary[Model, set[str]] = WeakKeyDictionary()


def say_once(model: Model, obstacle: str, stacklevel: int) -> None:
    """Warn that a sweep goes to TransformerLens, unless that has been said of this model for this reason."""
    if obstacle not in _said.setdefault(model, set()):
        _said[model].add(obstacle)
        message = f"TransformerLens runs this sweep itself, at its own speed, because {obstacle}."
        warnings.warn(message, CellmechWarning, stacklevel=stacklevel + 1)


def is_batch_of_tokens(tokens: Any) -> bool:
    return isinstance(tokens, Tensor) and tokens.ndim == 2 and tokens.numel() > 0 and not tokens.is_floating_point()


def _padding(adapter: Adapter, tokens: Int[Tensor, "batch token"]) -> str:
    """Describe any padding on the left. Padding on the right changes no earlier token, and needs no mask."""
    tokenizer = getattr(adapter.model, "tokenizer", None)
    if tokenizer is None or tokenizer.pad_token_id is None:
        return ""
    is_masked = adapter.backend == "hooked" and tokenizer.padding_side == "left"
    may_begin_with_bos = adapter.model.cfg.default_prepend_bos or not is_masked
    if get_attention_mask(tokenizer, tokens, may_begin_with_bos, padding_side="left").all():
        return ""
    if is_masked:
        return "the prompts are padded on the left"
    return "the prompts are padded on the left. It reads that padding as text, so pad on the right instead"


def obstacle_to_packing(adapter: Adapter, tokens: Int[Tensor, "batch token"], sites: Collection[str]) -> str:
    """Say why the engine cannot patch these sites on these prompts, or return an empty string if it can."""
    if adapter.has_hooks():
        return "the model has hooks of yours attached"
    try:
        return _padding(adapter, tokens) or packing_problem(adapter, tokens[0].tolist(), sites)
    except NotApplicableError as error:
        return f"the engine cannot patch this site ({str(error).rstrip('.')})"
