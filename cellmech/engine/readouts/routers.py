"""The routers of a mixture of experts: what they choose among, and a way to watch and edit their choices."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

Visitor = Callable[[str, int, Tensor], Tensor]
"""(site, layer, activation as [token, ...]) to the activation to go on with."""


class Experts(NamedTuple):
    layers: list[int]
    routed: int
    per_token: int
    shared: int


def describe_experts(model: Any) -> Experts | None:
    if not hasattr(model, "original_model"):
        cfg = model.cfg
        return (
            Experts(list(range(cfg.n_layers)), cfg.num_experts, cfg.experts_per_token, 0) if cfg.num_experts else None
        )
    gates = {}
    for layer, block in enumerate(model.blocks):
        mlp = getattr(block, "mlp", None)
        if mlp and hasattr(mlp, "experts") and hasattr(mlp, "gate"):
            gates[layer] = mlp.gate
    routers = [gate.original_component for gate in gates.values()]
    if not routers or not hasattr(routers[0], "top_k"):
        return None
    shared = getattr(model.original_model.config, "n_shared_experts", None) or 0
    return Experts(list(gates), len(routers[0].weight), routers[0].top_k, shared)


def _reroute(visit: Visitor, layer: int, gate: Any, inputs: Any, output: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    logits, weights, chosen = output
    edited = visit("router", layer, logits.clone())
    if not torch.equal(edited, logits):
        # With the identity for its weight, the router applies the model's own rule to logits of our choice.
        router = gate.original_component
        identity = torch.eye(*router.weight.shape).to(edited)
        _, new_weights, chosen = torch.func.functional_call(router, {"weight": identity}, edited @ identity)
        weights = new_weights.to(weights.dtype)
    return edited, weights, visit("experts", layer, chosen)


def visiting_routers(model: Any, layers: list[int], visit: Visitor) -> ExitStack:
    def hook(site: str, layer: int, module: Any, inputs: Any, output: Tensor) -> Tensor:
        return visit(site, layer, output)

    handles = ExitStack()
    for layer in layers:
        mlp = model.blocks[layer].mlp
        if hasattr(model, "original_model"):
            handles.enter_context(mlp.gate.register_forward_hook(partial(_reroute, visit, layer)))
            continue
        for site, module in (("router", mlp.W_gate), ("experts", mlp.hook_expert_indices)):
            handles.enter_context(module.register_forward_hook(partial(hook, site, layer)))
    return handles
