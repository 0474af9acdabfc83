"""Independent answers: plain transformers with torch's own hooks, one whole pass at a time."""

from contextlib import ExitStack

import torch


def _first(module, *names):
    """Families give the same part different names."""
    return next((getattr(module, name) for name in names if hasattr(module, name)), None)


def blocks(hf):
    return _first(getattr(hf.base_model, "decoder", hf.base_model), "h", "layers")


def attention(hf, layer):
    """A hybrid's layer may have none."""
    return _first(blocks(hf)[layer], "self_attn", "attn", "attention", "self_attention")


def projection(hf, layer):
    return _first(attention(hf, layer), "o_proj", "c_proj", "dense", "out_proj")


@torch.no_grad()
def run(hf, ids, residual=None, z=None, **options):
    """`residual` and `z` map a layer to a function that edits its [position, ...] activation in place.
    Gives the output, and every layer's residual input and head outputs.
    """
    seen = {"residual": {}, "z": {}}
    heads = hf.config.num_attention_heads

    def hook(site, layer, edit):
        def before(module, inputs):
            activation = inputs[0].clone()
            view = activation[0].unflatten(-1, (heads, -1)) if site == "z" else activation[0]
            if edit:
                edit(view)
            seen[site][layer] = view.clone()
            return (activation, *inputs[1:])

        return before

    with ExitStack() as stack:
        for layer, block in enumerate(blocks(hf)):
            for site, module, edits in (("residual", block, residual), ("z", projection(hf, layer), z)):
                if module is not None:
                    stack.enter_context(module.register_forward_pre_hook(hook(site, layer, (edits or {}).get(layer))))
        return hf(torch.tensor([ids]), use_cache=False, **options), seen


def margin(hf, ids, pair, **edits):
    logits = run(hf, ids, **edits)[0].logits[0, -1]
    return float(logits[pair.answer] - logits[pair.foil])


def write(index, values):
    return lambda activation: activation.__setitem__(index, values)


def greedy(hf, tokenizer, ids, limit, **edits):
    """The first line of a greedy answer, with the edits in force at every step."""
    new = []
    while len(new) < limit and "\n" not in tokenizer.decode(new, skip_special_tokens=True).lstrip():
        new.append(int(run(hf, [*ids, *new], **edits)[0].logits[0, -1].argmax()))
        if new[-1] == tokenizer.eos_token_id:
            break
    return tokenizer.decode(new, skip_special_tokens=True).lstrip().partition("\n")[0].strip().replace("\0", "\ufffd")


def encoder(model):
    from cellmech.engine.backends.models import encoder_for

    return encoder_for(model)
