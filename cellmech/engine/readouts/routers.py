"""The routers of a mixture of experts: what they choose among, and a way to watch and edit their choices."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

# An edit bars an expert with this logit. It is far below any router's, but finite, as the engine needs.
BANNED = -1e4

Visitor = Callable[[str, int, Tensor], Tensor]
"""(site, layer, activation as [token, ...]) to the activation to go on with."""


class Experts(NamedTuple):
    layers: list[int]
    routed: int
    per_token: int
    shared: int


def layers_with_experts(model: Any) -> list[int]:
    """List the layers that hold experts, whether or not their routers can be read."""
    found = []
    for layer, block in enumerate(model.blocks):
        if any("experts" in name.split(".") for name, _ in block.named_modules()):
            found.append(layer)
    return found


def _router(block: Any) -> Any:
    """Find the bridge's router in a block, or None if it has none that chooses by one matrix."""
    mlp = getattr(block, "mlp", None)
    if not hasattr(mlp, "experts"):
        return None
    for name in ("gate", "router"):
        wrapped = getattr(getattr(mlp, name, None), "original_component", None)
        if hasattr(wrapped, "top_k") and hasattr(wrapped, "weight"):
            return getattr(mlp, name)
    return None


def describe_experts(model: Any) -> Experts | None:
    """Describe the experts whose routers can be read, if there are any."""
    if not hasattr(model, "original_model"):
        cfg = model.cfg
        if not cfg.num_experts:
            return None
        return Experts(list(range(cfg.n_layers)), cfg.num_experts, cfg.experts_per_token, 0)
    layers = [layer for layer, block in enumerate(model.blocks) if _router(block) is not None]
    if not layers:
        return None
    block, config = model.blocks[layers[0]], model.original_model.config.get_text_config()
    router = _router(block).original_component
    shared = getattr(config, "n_shared_experts", None) or int(hasattr(block.mlp, "shared_expert"))
    return Experts(layers, len(router.weight), router.top_k, shared)


def _route_by(router: Any, logits: Tensor) -> tuple[Tensor, Tensor]:
    """Apply the router's own rule to logits of our choice, by giving it the identity for its weight and no bias."""
    identity = torch.eye(*router.weight.shape).to(logits)
    replaced = {"weight": identity}
    if getattr(router, "bias", None) is not None:
        replaced["bias"] = logits.new_zeros(router.bias.shape)
    _, weights, chosen = torch.func.functional_call(router, replaced, logits @ identity)
    return weights, chosen


def _gives_logits_weights_and_choices(output: Any) -> bool:
    if not isinstance(output, tuple) or not all(isinstance(part, Tensor) and part.ndim == 2 for part in output):
        return False
    return [part.is_floating_point() for part in output] == [True, True, False]


def _reroute(visit: Visitor, layer: int, gate: Any, inputs: Any, output: Any) -> Any:
    # Every pass has this hook, so a router of an unknown kind is left alone. The check on routing then refuses it.
    if not _gives_logits_weights_and_choices(output):
        return output
    logits, weights, chosen = output
    edited = visit("router", layer, logits.clone())
    if not torch.equal(edited, logits):
        new_weights, chosen = _route_by(gate.original_component, edited)
        weights = new_weights.to(weights.dtype)
    return edited, weights, visit("experts", layer, chosen)


def visiting_routers(model: Any, layers: list[int], visit: Visitor) -> ExitStack:
    """Show `visit` each of these layers' router logits and then its choices, until the stack is closed."""

    def hook(site: str, layer: int, module: Any, inputs: Any, output: Tensor) -> Tensor:
        return visit(site, layer, output)

    handles = ExitStack()
    for layer in layers:
        block = model.blocks[layer]
        if hasattr(model, "original_model"):
            handles.enter_context(_router(block).register_forward_hook(partial(_reroute, visit, layer)))
            continue
        for site, module in (("router", block.mlp.W_gate), ("experts", block.mlp.hook_expert_indices)):
            handles.enter_context(module.register_forward_hook(partial(hook, site, layer)))
    return handles
