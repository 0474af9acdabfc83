"""What the engine needs from a model, whichever of TransformerLens's two classes it is."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import Any, NamedTuple

import torch
from jaxtyping import Float, Int
from torch import Tensor, nn

from cellmech.engine.sites import SITES, Part
from cellmech.errors import InputError

Model = Any
"""A `TransformerBridge` or a `HookedTransformer`. No installation has both classes to name."""

Mixer = Callable[[int, Tensor, Tensor, Tensor], Tensor]
"""(layer, queries, keys, values) to the heads' outputs, each as [token, head, width], after RoPE."""


Visitor = Callable[[str, int, Tensor], Tensor]
"""(site, layer, activation as [token, ...]) to the activation to go on with."""


class Experts(NamedTuple):
    layers: list[int]
    routed: int
    per_token: int
    shared: int


class NotPackable(Exception):
    """The model does something that packed runs do not reproduce. The message says what."""


class Adapter(ABC):
    backend: str
    copy_experts = False
    """Set before the first run, it trades memory for speed, and later changes to the experts go unseen."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self.n_layers: int = model.cfg.n_layers
        self.n_heads: int = model.cfg.n_heads
        self.d_model: int = model.cfg.d_model
        weight = self.embedding()
        self.device, self.dtype = weight.device, weight.dtype

    def check_layer(self, layer: int) -> None:
        if not 0 <= layer < self.n_layers:
            raise InputError(f"There is no layer {layer}: this model's layers are 0 to {self.n_layers - 1}.")

    def check_heads(self, heads: Iterable[tuple[int, int]]) -> None:
        for layer, head in heads:
            self.check_layer(layer)
            if not 0 <= head < self.n_heads:
                raise InputError(f"There is no head {head}: this model's heads are 0 to {self.n_heads - 1}.")

    @property
    def same_at_any_length(self) -> bool:
        """This is true if the model is known to do nothing on a long prompt that it does not do on a short one."""
        return False

    def has_hooks(self) -> bool:
        return any(point._forward_hooks for point in self.model.hook_dict.values())

    def logits(
        self, residual: Float[Tensor, "row d_model"], tokens: Int[Tensor, "row choice"] | None = None
    ) -> Float[Tensor, "row choice"]:
        """Return float32 logits of the chosen tokens for each row, or of the whole vocabulary."""
        weight, bias, divisor = self.unembedding()
        normed = self.model.ln_final(residual[None].to(weight.device))[0]
        if tokens is None:
            return nn.functional.linear(normed.to(weight.dtype), weight, bias).float().to(self.device) / divisor
        tokens = tokens.to(weight.device)
        chosen = (weight[tokens].float() @ normed.float()[:, :, None])[..., 0]
        return (chosen if bias is None else chosen + bias[tokens]).to(self.device) / divisor

    def mlp_only_at(self, layer: int, tokens: Int[Tensor, " token"]) -> AbstractContextManager[None]:
        """Within the block, a layer's MLP or experts run on these tokens of the row, and give the others zero."""
        mlp: Any = getattr(self.model.blocks[layer], "mlp", None)
        whole = getattr(mlp, "forward", None)
        return forwards_replaced([(mlp, partial(_only_at, whole, tokens))] if whole else [])

    @abstractmethod
    def embedding(self) -> Float[Tensor, "vocab d_model"]: ...

    @abstractmethod
    def unembedding(self) -> tuple[Float[Tensor, "vocab d_model"], Float[Tensor, " vocab"] | None, float]:
        """Return the weight, the bias and what the logits are divided by."""

    @abstractmethod
    def output_projection(self, layer: int) -> Float[Tensor, "head width d_model"]:
        """Return `W_O` for the true heads, including any multiplier on the way into the residual stream."""

    @abstractmethod
    def score_scale(self, layer: int) -> float: ...

    @abstractmethod
    def embed(self, tokens: Int[Tensor, " token"], positions: Int[Tensor, " token"]) -> Float[Tensor, "token d_model"]:
        """Return the residual stream entering block 0."""

    @abstractmethod
    def blocks(
        self, positions: Int[Tensor, " token"], mixer: Mixer
    ) -> AbstractContextManager[Callable[[int, Tensor], Tensor]]:
        """Give a function that runs one of the model's own blocks on a row of tokens, with `mixer` in place of the
        scores, softmax and weighted sum. The row may be any leading part of `positions`.
        """

    @property
    @abstractmethod
    def has_rotated_hooks(self) -> bool:
        """This is true if `hook_rot_q` and `hook_rot_k` exist, and carry whole queries and keys."""

    def hook_name(self, site: str, layer: int) -> str:
        """Name the TransformerLens hook that carries a site in one layer."""
        described = SITES[site]
        if described.unrotated_hook and not self.has_rotated_hooks:
            return f"blocks.{layer}.{described.unrotated_hook}"
        return f"blocks.{layer}.{described.hook}"

    def by_position(self, site: str, activation: Tensor) -> Tensor:
        """Give a hook's activation its site's layout, after a batch axis."""
        if SITES[site].part is Part.ATTENTION_OUTPUT:
            # With latent attention, the hook cuts the heads' outputs at the wrong width.
            return activation.flatten(2).unflatten(2, (self.n_heads, -1))
        return activation

    @property
    @abstractmethod
    def has_rope(self) -> bool: ...

    @abstractmethod
    def rotate(
        self, vectors: Float[Tensor, "token head width"], positions: Int[Tensor, " token"], undo: bool = False
    ) -> Float[Tensor, "token head width"]:
        """Apply the model's own RoPE to float32 queries or keys, or take it off them."""

    @property
    @abstractmethod
    def stop_tokens(self) -> set[int]: ...

    @property
    @abstractmethod
    def experts(self) -> Experts | None: ...

    @property
    def expert_layers(self) -> list[int]:
        return self.experts.layers if self.experts else []

    @abstractmethod
    def routing(self, visit: Visitor) -> AbstractContextManager[object]:
        """Within the block, `visit` may edit each `"router"`'s logits, and is shown the chosen `"experts"`."""


def _only_at(forward: Callable[..., Any], tokens: Tensor, hidden: Tensor, *more: Any, **options: Any) -> Any:
    tokens = tokens.to(hidden.device)
    output = forward(hidden.index_select(-2, tokens), *more, **options)
    part, *rest = output if isinstance(output, tuple) else (output,)
    spread = part.new_zeros(hidden.shape).index_copy(-2, tokens, part)
    return (spread, *rest) if isinstance(output, tuple) else spread


@contextmanager
def forwards_replaced(replacements: Iterable[tuple[nn.Module, Callable[..., Any]]]) -> Iterator[None]:
    """Shadow each module's `forward` for the length of the block."""
    originals = []
    try:
        for module, forward in replacements:
            originals.append((module, vars(module).get("forward")))
            # A bridge component passes ordinary assignments on to the module that it wraps.
            vars(module)["forward"] = forward
        yield
    finally:
        for module, original in originals:
            vars(module).pop("forward", None)
            if original is not None:
                vars(module)["forward"] = original


def inverse_rotation(cos: Tensor, sin: Tensor) -> tuple[Tensor, Tensor]:
    """Return the tables that undo a rotation. YaRN folds a gain into them, so that is more than a change of sign."""
    gain = torch.square(cos) + torch.square(sin)
    return cos / gain, -sin / gain
