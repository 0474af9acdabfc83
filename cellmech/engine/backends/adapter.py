"""What the engine needs from a model, whichever of TransformerLens's two classes it is."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cached_property, partial
from typing import Any, NamedTuple, Protocol

from jaxtyping import Float, Int
from torch import Tensor, nn

from cellmech.arguments import whole_number
from cellmech.engine.attention_rules import AttentionRule
from cellmech.engine.readouts.routers import Experts, Visitor, describe_experts, visiting_routers
from cellmech.engine.readouts.unembedding import unembed
from cellmech.engine.sites import BLOCK_OUTPUT_HOOK, SITES, Part
from cellmech.errors import InputError, NotApplicableError

Model = Any
"""A `TransformerBridge` or a `HookedTransformer`. No installation has both classes to name."""


class Mixer(Protocol):
    """A mixer stands in for a layer's scores, softmax and weighted sum. Activations are [token, head, width]."""

    def mix(self, layer: int, query: Tensor, key: Tensor, value: Tensor, rule: AttentionRule) -> Tensor:
        """Return the heads' outputs, from queries and keys that are already rotated."""

    def visit(self, site: str, layer: int, activation: Tensor) -> Tensor:
        """Return the activation to go on with. It is shown `"z"` as that enters the output projection."""


class Blocks(NamedTuple):
    embedded: Float[Tensor, "token d_model"]
    """This is the residual stream entering block 0."""
    run: Callable[[int, Tensor], Tensor]
    """This runs one of the model's own blocks on any leading part of the row."""


class NotPackable(Exception):
    """The model does something that packed runs do not reproduce. The message says what."""


class Adapter(ABC):
    backend: str
    has_latent_attention = False
    """With latent attention, TransformerLens's q, k and v are the query, key and value that attention is given."""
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
        if not 0 <= whole_number("A layer", layer) < self.n_layers:
            raise InputError(f"There is no layer {layer}: this model's layers are 0 to {self.n_layers - 1}.")

    @cached_property
    def attention_layers(self) -> list[int]:
        """These layers have attention heads. A hybrid's others mix tokens by a recurrence or a convolution."""
        return [layer for layer, block in enumerate(self.model.blocks) if "attn" in block._modules]

    @property
    def has_heads(self) -> bool:
        """This is true if every layer has attention heads."""
        return len(self.attention_layers) == self.n_layers

    def require_heads(self) -> None:
        if not self.has_heads:
            raise NotApplicableError(
                f"Only {len(self.attention_layers)} of this model's {self.n_layers} layers have attention heads, "
                "so analyses of heads and attention do not apply."
            )

    def require_site(self, site: str) -> None:
        """Refuse a site that some block lacks, as one with parallel attention and MLP lacks `resid_mid`."""
        known = self.model.hook_dict
        for layer in range(self.n_layers):
            if (name := self.hook_name(site, layer)) not in known:
                raise NotApplicableError(f"This model has no {name}; choose another site.")

    def check_heads(self, heads: Iterable[tuple[int, int]]) -> None:
        self.require_heads()
        for layer, head in heads:
            self.check_layer(layer)
            if not 0 <= whole_number("A head", head) < self.n_heads:
                raise InputError(f"There is no head {head}: this model's heads are 0 to {self.n_heads - 1}.")

    @property
    @abstractmethod
    def length_limits(self) -> list[int]:
        """Past each of these numbers of tokens, the model may do something that it does not do on a shorter prompt."""

    @property
    def longest_row(self) -> int | None:
        """A packed row may hold this many tokens, if the model sets a limit."""
        return None

    def rotation_regime(self, length: int) -> int:
        """Return a number that two lengths share if prompts of both are rotated alike, and so can share work."""
        return 0

    def forward(self, tokens: Int[Tensor, "1 token"]) -> Float[Tensor, "1 token vocab"]:
        """Make one whole pass of the model."""
        return self.model(tokens)

    @cached_property
    def _modules(self) -> list[nn.Module]:
        # A bridge keeps the model that it wraps outside its own tree.
        return [*self.model.modules(), *getattr(self.model, "original_model", nn.Module()).modules()]

    @contextmanager
    def evaluating(self) -> Iterator[None]:
        """Within the block the model is in eval mode, so it has no dropout. Then each module is as it was."""
        training = [module for module in self._modules if module.training]
        try:
            for module in training:
                vars(module)["training"] = False
            yield
        finally:
            for module in training:
                vars(module)["training"] = True

    def has_hooks(self) -> bool:
        """Say whether the user has attached any hook."""
        return any(map(users_hooks, self.model.hook_dict.values()))

    def logits(
        self, residual: Float[Tensor, "row d_model"], tokens: Int[Tensor, "row choice"] | None = None
    ) -> Float[Tensor, "row choice"]:
        """Return float32 logits of the chosen tokens for each row, or of the whole vocabulary."""
        return unembed(self.model, residual, tokens).to(self.device)

    @cached_property
    def experts(self) -> Experts | None:
        return describe_experts(self.model)

    def routing(self, visit: Visitor) -> AbstractContextManager[object]:
        """Within the block, `visit` may edit each `"router"`'s logits, and is shown the chosen `"experts"`."""
        return visiting_routers(self.model, self.experts.layers if self.experts else [], visit)

    def mlp_only_at(self, layer: int, tokens: Int[Tensor, " token"]) -> AbstractContextManager[None]:
        """Within the block, a layer's MLP or experts run on these tokens of the row, and give the others zero."""
        mlp: Any = getattr(self.model.blocks[layer], "mlp", None)
        whole = getattr(mlp, "forward", None)
        return forwards_replaced([(mlp, partial(_only_at, whole, tokens))] if whole else [])

    @abstractmethod
    def embedding(self) -> Float[Tensor, "vocab d_model"]: ...

    @abstractmethod
    def blocks(
        self, tokens: Int[Tensor, " token"], positions: Int[Tensor, " token"], mixer: Mixer
    ) -> AbstractContextManager[Blocks]:
        """Give the means to run a row of tokens at these positions, with `mixer` in place of attention's core."""

    @property
    @abstractmethod
    def has_rotated_hooks(self) -> bool:
        """This is true if `hook_rot_q` and `hook_rot_k` exist, and carry whole queries and keys."""

    def hook_name(self, site: str, layer: int) -> str:
        """Name the TransformerLens hook that carries a site in one layer."""
        described = SITES[site]
        if (site, layer) == ("residual", self.n_layers):
            return f"blocks.{layer - 1}.{BLOCK_OUTPUT_HOOK}"
        if described.needs_heads:
            self.require_heads()
        if described.unrotated_hook and not self.has_rotated_hooks:
            return f"blocks.{layer}.{described.unrotated_hook}"
        return f"blocks.{layer}.{described.hook}"

    def by_position(self, site: str, activation: Tensor) -> Tensor:
        """Give a hook's activation its site's layout, after a batch axis."""
        if SITES[site].part is Part.ATTENTION_OUTPUT:
            # With latent attention, the hook cuts the heads' outputs at the wrong width.
            return activation.flatten(2).unflatten(2, (self.n_heads, -1))
        return activation

    def as_hooked(self, site: str, activation: Tensor, shape: tuple[int, ...]) -> Tensor:
        """Undo `by_position`, for a hook whose activation has this shape."""
        return activation.reshape(shape)

    @property
    @abstractmethod
    def stop_tokens(self) -> set[int]: ...


def users_hooks(point: Any) -> set[int]:
    """Return the ids of the hooks that the user has attached to a hook point."""
    if not point._forward_hooks:
        return set()
    return point._forward_hooks.keys() - {handle.hook.id for handle in point.fwd_hooks if _is_wiring(handle)}


def _is_wiring(handle: Any) -> bool:
    """Say whether a hook is the bridge's own. It has some where a block has no MLP module, as in OPT."""
    module = getattr(getattr(handle, "user_hook", None), "__module__", "")
    return handle.is_permanent and module.startswith("transformer_lens.")


def _only_at(forward: Callable[..., Any], tokens: Tensor, hidden: Tensor, *more: Any, **options: Any) -> Any:
    tokens = tokens.to(hidden.device)
    output = forward(hidden.index_select(-2, tokens), *more, **options)
    part, *rest = output if isinstance(output, tuple) else (output,)
    spread = part.new_zeros(hidden.shape).index_copy(-2, tokens, part.reshape(*hidden.shape[:-2], len(tokens), -1))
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
