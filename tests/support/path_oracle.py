"""Path patching as Wang et al. state it: four whole passes of plain transformers, with torch's own hooks."""

import sys
from contextlib import ExitStack
from functools import cache
from unittest.mock import patch

import oracle
import torch


def _pass(hf, ids, z=None, mlps=None, heard=None):
    """Runs the model with given heads' outputs, MLPs' outputs and inputs of attention, and gives all that it saw.

    `heard(layer, inputs)` edits q, k and v in place. Each is [head, token, width], with one key for each query head.
    """
    family, seen = sys.modules[type(hf).__module__], {"mlp": {}}
    eager = family.eager_attention_forward

    def attention(module, query, key, value, *rest, **options):
        group = query.shape[1] // key.shape[1]
        inputs = {"q": query.clone(), "k": key.repeat_interleave(group, 1), "v": value.repeat_interleave(group, 1)}
        if heard:
            heard(module.layer_idx, {port: part[0] for port, part in inputs.items()})
        seen[module.layer_idx] = {port: part[0] for port, part in inputs.items()}
        with patch.object(module, "num_key_value_groups", 1, create=True):
            return eager(module, *inputs.values(), *rest, **options)

    def on_mlp(layer):
        return lambda module, inputs, output: seen["mlp"].setdefault(layer, mlps[layer] if mlps else output)

    with patch.object(family, "eager_attention_forward", attention), ExitStack() as hooks:
        for layer, block in enumerate(oracle.blocks(hf)):
            mlp = getattr(block, "mlp", None) or block.block_sparse_moe
            hooks.enter_context(mlp.register_forward_hook(on_mlp(layer)))
        output, more = oracle.run(hf, ids, z={layer: oracle.write(..., own) for layer, own in (z or {}).items()})
    return output.logits[0, -1], seen | more


@cache
def _unpatched(hf, ids):
    return _pass(hf, ids)[1]


@torch.no_grad()
def path_margin(hf, pair, sender, receivers=(), positions=slice(None), heard_at=None, direct=False, noising=True):
    """The logit difference when one path is patched. Receivers are (layer, head, port), and none means the logits."""
    patched, donor = (pair.clean.ids, pair.corrupt.ids)[:: 1 if noising else -1]
    own, other = _unpatched(hf, patched), _unpatched(hf, donor)
    frozen, (layer, head) = {layer: z.clone() for layer, z in own["z"].items()}, sender
    frozen[layer][positions, head] = other["z"][layer][positions, head]
    logits, sent = _pass(hf, patched, frozen, own["mlp"] if direct else None)

    def hear(layer, inputs):
        for head, port in (receiver[1:] for receiver in receivers if receiver[0] == layer):
            inputs[port][head, positions] = sent[layer][port][head, positions]

    if receivers and heard_at is None:
        logits = _pass(hf, patched, heard=hear)[0]
    elif receivers:
        ((layer, head, _),) = receivers
        heard = _pass(hf, patched, heard=hear)[1]["z"][layer]
        logits = oracle.run(hf, patched, z={layer: oracle.write(heard_at, heard[heard_at])})[0].logits[0, -1]
    return float(logits[pair.answer] - logits[pair.foil])
