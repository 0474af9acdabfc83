"""Each readout against the model's own forward pass. A check returns its error, as a share of the right value."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from jaxtyping import Int
from torch import Tensor, nn

from cellmech.engine.attention_rules import capped
from cellmech.engine.backends.adapter import Adapter
from cellmech.engine.edits import Edit, edit_residual
from cellmech.engine.plain import as_hook
from cellmech.engine.readouts.contributions import Writer, gathered_values
from cellmech.engine.readouts.probing import ROWS, engine_trace, finite, own_pass, relative_error, rounding_of
from cellmech.engine.readouts.rotation import Rotation, same_everywhere, still_layers
from cellmech.engine.readouts.routers import BANNED, layers_with_experts
from cellmech.engine.sites import BLOCK_OUTPUT_HOOK
from cellmech.errors import ModelError


def _in_every_layer(adapter: Adapter, *sites: str) -> dict[tuple[str, int], str]:
    return {(site, layer): adapter.hook_name(site, layer) for site in sites for layer in range(adapter.n_layers)}


def _block_output(layer: int) -> str:
    return f"blocks.{layer}.{BLOCK_OUTPUT_HOOK}"


def _around_blocks(adapter: Adapter) -> dict[tuple[str, int], str]:
    return _in_every_layer(adapter, "residual") | {("after", n): _block_output(n) for n in range(adapter.n_layers)}


def _own_inputs(adapter: Adapter, own: dict[Any, Tensor]) -> list[Edit]:
    """Give each layer the input that it had in the model's own pass, so that rounding cannot add up over layers."""
    inputs = [own["residual", layer][0] for layer in range(adapter.n_layers)]
    return [edit_residual(layer, range(len(states)), states) for layer, states in enumerate(inputs)]


def check_lens(adapter: Adapter, tokens: Sequence[int]) -> float:
    """Compare the last layer's lens with the model's logits: all of them, and the likeliest ones taken alone."""
    own = own_pass(adapter, tokens, {"final": _block_output(adapter.n_layers - 1)})
    final, logits = own["final"][0, -ROWS:], own["logits"][0].float()
    best = logits.topk(8).indices
    # Adding a number to all logits changes no probability, so an error counts against their spread.
    level = logits.mean(-1, keepdim=True)
    pairs = (adapter.logits(final), logits), (adapter.logits(final, best), logits.gather(1, best))
    return max(relative_error(lens - level, real - level, rounding_of(adapter, real)) for lens, real in pairs)


def check_attention(adapter: Adapter, tokens: Sequence[int]) -> float:
    """Compare a run's attention with the model's pattern. The error is the share that the worst head misplaces."""
    own = own_pass(adapter, tokens, _in_every_layer(adapter, "residual", "scores", "pattern"))
    trace, errors = engine_trace(adapter, tokens, _own_inputs(adapter, own)), []
    for layer in range(adapter.n_layers):
        difference = trace.attention(layer, range(len(tokens))[-ROWS:]) - own["pattern", layer][0].float()
        misplaced = difference.abs().sum(-1) / 2
        if ("scores", layer) in own:
            # The model's own pattern is no finer than its scores, which in some heads run into the thousands.
            misplaced = (misplaced - rounding_of(adapter, own["scores", layer][0].amax(-1))).clamp(min=0)
        errors.append(finite(misplaced.mean(-1).max()))
    return max(errors)


def check_contribution(adapter: Adapter, tokens: Sequence[int]) -> float:
    """Compare the sum of all that each layer's heads write with what its block adds while its MLP is silenced."""
    layers, known = range(adapter.n_layers), adapter.model.hook_dict
    of_mlps = [name for layer in layers if (name := f"blocks.{layer}.hook_mlp_out") in known]
    silencing = [(name, lambda output, hook: torch.zeros_like(output)) for name in of_mlps]
    own = own_pass(adapter, tokens, _around_blocks(adapter) | _in_every_layer(adapter, "pattern", "value"), silencing)
    odd_and_even = torch.eye(2, device=adapter.device)[:, [at % 2 for at in range(len(tokens))]]
    errors = []
    for layer in layers:
        value = adapter.by_position("value", own["value", layer])[0]
        parts = gathered_values(value, own["pattern", layer][0].float(), odd_and_even)
        writer = Writer(adapter, layer, parts.sum(0))
        written = writer.together(parts[0]) + writer.by_head(parts[1]).sum(1) + writer.constant
        before, after = (own[site, layer][0, -ROWS:].float() for site in ("residual", "after"))
        errors.append(relative_error(written, after - before, rounding_of(adapter, after)))
    return max(errors)


def _rotation_error(rotation: Rotation, seen: Tensor) -> float:
    """Measure how far rotating the first of `seen` is from giving the next ones, and undoing them from giving it."""
    # Fewer positions than the prompt has, as an analysis asks for.
    positions = range(len(seen) // 2)
    seen = seen[positions].float()
    undone = rotation(seen, positions, undo=True)
    first = undone[:1].expand_as(undone)
    return max(relative_error(undone, first), relative_error(rotation(first, positions), seen))


def _scale_error(rotation: Rotation, query: Tensor, key: Tensor, scores: Tensor) -> float:
    """Measure how far the scaled products are from the model's scores, for each last token and the one before it."""
    adapter, rows = rotation.adapter, scores.shape[1]
    key = key.repeat_interleave(adapter.n_heads // key.shape[1], dim=1)
    products = query[-rows:].float() * key[-rows - 1 : -1].float() * rotation.score_scale
    rebuilt = capped(products.sum(-1), getattr(adapter.model.cfg, "attn_scores_soft_cap", None))
    own = scores.diagonal(len(key) - rows - 1, dim1=1, dim2=2).T
    return relative_error(rebuilt, own, rounding_of(adapter, products.norm(dim=-1)))


def check_rotation(adapter: Adapter, tokens: Sequence[int]) -> float:
    """Compare each layer's rotation with how the model's own queries and keys of one state vary by position."""
    if len(still_layers(adapter)) == adapter.n_layers:
        raise ModelError("TransformerLens shows no rotated queries and keys")
    edits = same_everywhere(adapter, len(tokens), seed=1)
    hooks = [as_hook(adapter, edit) for edit in edits]
    own = own_pass(adapter, tokens, _in_every_layer(adapter, "query", "key", "scores"), hooks)
    trace, errors = engine_trace(adapter, tokens, edits), []
    for layer in range(adapter.n_layers):
        rotation = Rotation(adapter, layer, len(tokens))
        query, key = (adapter.by_position(site, own[site, layer])[0] for site in ("query", "key"))
        for seen in (query, key, trace["query", layer], trace["key", layer]):
            errors.append(_rotation_error(rotation, seen))
        errors.append(_scale_error(rotation, query, key, own["scores", layer][0]))
    return max(errors)


@contextmanager
def _counting_work(adapter: Adapter, layers: Sequence[int], routed: int) -> Iterator[Int[Tensor, "layer expert"]]:
    """Count the tokens that each expert is really given within the block."""
    counts = torch.zeros(len(layers), routed, dtype=torch.long)

    def count_one(row: int, expert: int, module: nn.Module, inputs: Any) -> None:
        counts[row, expert] += len(inputs[0])

    def count_all(row: int, module: nn.Module, inputs: Any, named: Any) -> None:
        for given in (*inputs, *named.values()):
            if isinstance(given, Tensor) and not given.is_floating_point():
                counts[row] += given.flatten().cpu().bincount(minlength=routed)

    with ExitStack() as handles:
        for row, layer in enumerate(layers):
            experts = adapter.model.blocks[layer].mlp.experts
            if not isinstance(experts, nn.ModuleList):
                handles.enter_context(experts.register_forward_pre_hook(partial(count_all, row), with_kwargs=True))
                continue
            for number, expert in enumerate(experts):
                handles.enter_context(expert.register_forward_pre_hook(partial(count_one, row, number)))
        yield counts


def check_routing(adapter: Adapter, tokens: Sequence[int]) -> float:
    """Bar the last token from its best expert in every layer. The choices that are read must be those that the experts
    are given, the bar must hold, and no earlier token may change.
    """
    experts = adapter.experts
    if experts is None or experts.layers != layers_with_experts(adapter.model):
        raise ModelError("its routers are of an unknown kind")
    barred, chosen = {}, {}

    def visit(site: str, layer: int, activation: Tensor) -> Tensor:
        if site == "experts":
            chosen[layer] = activation.cpu()
        elif experts.routed > experts.per_token:
            barred[layer], activation = int(activation[-1].argmax()), activation.clone()
            activation[-1, barred[layer]] = BANNED
        return activation

    own = own_pass(adapter, tokens, _around_blocks(adapter))
    hooks = [as_hook(adapter, edit) for edit in _own_inputs(adapter, own)]
    with adapter.routing(visit), _counting_work(adapter, experts.layers, experts.routed) as given:
        rerouted = own_pass(adapter, tokens, _around_blocks(adapter), hooks)
    if list(chosen) != experts.layers:
        raise ModelError("its routers are of an unknown kind")
    read = torch.stack([choices.flatten().bincount(minlength=experts.routed) for choices in chosen.values()])
    if not torch.equal(read, given) or any(expert in chosen[layer][-1] for layer, expert in barred.items()):
        return 1.0
    errors = []
    for layer in experts.layers:
        before, after = (own[site, layer][0, :-1].float() for site in ("residual", "after"))
        again = rerouted["after", layer][0, :-1].float()
        errors.append(relative_error(again - before, after - before, 2 * rounding_of(adapter, after)))
    return max(errors)
