"""The same patches in TransformerLens and in nnsight. Each gives the logit differences of some cells, the time
for its clean run, and the time for those cells.

A cell is (layer, head), patched at `positions`, or with `spans` it is (layer, region).
"""

import warnings

import pandas as pd
import torch
from timing import timed
from transformer_lens import patching

# The bridge lists every hook that is switched off, at each cached run.
warnings.filterwarnings("ignore", "run_with_cache: skipped")


def _ids(pair, device):
    return (torch.tensor([side.ids], device=device) for side in (pair.clean, pair.corrupt))


def with_transformer_lens(model, pair, cells, spans=None, positions=-1):
    (clean, corrupt), site = _ids(pair, model.cfg.device), "resid_pre" if spans else "z"

    def setter(activation, index, clean_activation):
        where = (slice(None), spans[index[1]]) if spans else (slice(None), positions, index[1])
        activation[where] = clean_activation[where]
        return activation

    def margin(logits):
        return logits[0, -1, pair.answer] - logits[0, -1, pair.foil]

    def light(name):
        return "attn_scores" not in name and "pattern" not in name

    (_, cache), caching = timed(lambda: model.run_with_cache(clean, names_filter=light))
    index = pd.DataFrame(cells, columns=["layer", "head"])
    values, seconds = timed(
        lambda: patching.generic_activation_patch(model, corrupt, cache, margin, setter, site, index_df=index)
    )
    return values.tolist(), caching, seconds


def with_nnsight(hf, pair, cells, spans=None):
    """Patches all the cells in one batch, with fused attention and only the last token unembedded."""
    from nnsight import NNsight

    model, (clean, corrupt) = NNsight(hf), _ids(pair, hf.device)
    width, saved, logits = hf.config.hidden_size // hf.config.num_attention_heads, {}, []
    sites = [block if spans else block.self_attn.o_proj for block in model.model.layers]

    def read():
        with model.trace(clean, logits_to_keep=1, use_cache=False):
            for layer, site in enumerate(sites):
                saved[layer] = site.input.clone()

    def patch():
        with model.trace(corrupt.expand(len(cells), -1), logits_to_keep=1, use_cache=False):
            for layer in sorted({layer for layer, _ in cells}):
                activation = sites[layer].input
                for row, (at, n) in enumerate(cells):
                    where = (spans[n],) if spans else (-1, slice(n * width, (n + 1) * width))
                    if at == layer:
                        activation[row][where] = saved[layer][0][where]
            logits.append(model.output.logits[:, -1])

    (_, caching), (_, seconds) = timed(read), timed(patch)
    return (logits[0][:, pair.answer] - logits[0][:, pair.foil]).tolist(), caching, seconds
