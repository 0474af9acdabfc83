"""Times `patch_sites` at each position beside TransformerLens and the floor, and checks that the numbers agree.

TransformerLens makes a whole pass for each cell, so it is timed on a sample of cells and scaled up.
"""

import argparse
import random

import numpy as np
import pandas as pd
import torch
from prompts import cases, require_agreement, token_ids, token_layer_seconds
from timing import row, timed
from transformer_lens import patching

import cellmech as cm
from cellmech.tasks.tokens import common_length

# How many blocks past its own layer a patch first has to be run in. The attention of its own block is already done.
SITES = {"resid_pre": 0, "mlp_out": 1, "z": 0}


def floor(encoded, site, layers, heads, depth):
    """Counts the token-layers that no exact method avoids.

    They are the clean run, the corrupt run from where it differs, and for each cell all that follows its position,
    in the layers that follow its site. In the last layer only the last token counts.
    """
    clean, corrupt = encoded.clean.ids, encoded.corrupt.ids
    first = common_length(clean, corrupt)
    work = (2 * len(clean) - first) * (depth - 1) + 2
    for layer in layers:
        entered = layer + SITES[site]
        changed = [
            at for at in range(first, len(clean)) if (site, layer) != ("resid_pre", 0) or clean[at] != corrupt[at]
        ]
        if entered < depth:
            work += heads * sum((len(clean) - at) * (depth - 1 - entered) + 1 for at in changed)
    return work


def with_transformer_lens(case, site, cells):
    """Returns the logit differences of some cells, the time for the clean run, and the time for those cells."""
    model, encoded = case.model, case.encoded
    clean, corrupt = token_ids(encoded, model.cfg.device)
    setter = patching.layer_pos_head_vector_patch_setter if site == "z" else patching.layer_pos_patch_setter

    def margin(logits):
        return logits[0, -1, encoded.answer] - logits[0, -1, encoded.foil]

    def patch(some):
        index = pd.DataFrame(some)
        return patching.generic_activation_patch(model, corrupt, cache, margin, setter, site, index_df=index)

    (_, cache), caching = timed(lambda: model.run_with_cache(clean, names_filter=lambda name: name.endswith(site)))
    patch(cells[:1])  # To warm up.
    values, seconds = timed(lambda: patch(cells))
    return values.tolist(), caching, seconds


def compare(case, site, layers, sample):
    """Sweeps `layers`, which both methods' times are for."""
    model, depth = case.model, case.model.cfg.n_layers

    def sweep(chosen):
        return cm.patch_sites(model, case.pair, site, positions="each", layers=chosen, min_gap=0).data

    cm.patch_sites(model, case.pair, site, layers=[depth - 1], min_gap=0)  # The check on first use.
    data, ours = timed(lambda: sweep(layers))
    if ours < 2:
        ours = float(np.median([timed(lambda: sweep(layers))[1] for _ in range(3)]))
    # The peer's time is the same for every cell, so half of its sample are the cells that change the most.
    cells = data["effect"].to_series().abs().sort_values(ascending=False).index.tolist()
    chosen = cells[: sample // 2] + random.Random(0).sample(cells[sample // 2 :], sample - sample // 2)
    values, caching, seconds = with_transformer_lens(case, site, chosen)
    difference = require_agreement(case.name, [data["metric"].loc[cell] for cell in chosen], values)
    theirs = caching + seconds * len(cells) / sample
    work = floor(case.encoded, site, layers, data.sizes.get("head", 1), depth)
    least = work * token_layer_seconds(model, case.encoded.clean.ids)
    times = f"{ours:.2f} s", f"{theirs / ours:.1f}x", f"{ours / least:.2f}x"
    row(case.name, site, len(case.encoded), len(cells), *times, f"{difference:.0e}")


@torch.no_grad()
def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=12, help="rows and columns")
    parser.add_argument("--early-size", type=int, default=3, help="the same, for the table that differs early")
    parser.add_argument("--every", type=int, default=10, help="that table is patched at every n-th layer")
    parser.add_argument("--sample", type=int, default=4, help="cells of a table that TransformerLens is timed on")
    parser.add_argument("--sites", nargs="+", choices=SITES, default=["resid_pre", "mlp_out"])
    arguments = parser.parse_args()
    print(f"GPT-2 and SmolLM2-135M-Instruct, float32, {torch.get_num_threads()} threads.")
    size, early = arguments.size, arguments.early_size
    print(f"Tables: {size} x {size} if late; {early} x {early}, at one layer in {arguments.every}, if early.\n")
    comparisons = "Against TransformerLens", "Over the floor", "Largest difference"
    row("Pair", "Site", "Tokens", "Cells", "cellmech", *comparisons, header=True)
    for case in cases(size, early):
        # Each patch in a table's headers changes nearly the whole prompt, so that sweep grows with its length squared.
        every = arguments.every if case.name == "table, differs early" else 1
        layers = range(every // 2, case.model.cfg.n_layers, every)
        for site in arguments.sites:
            compare(case, site, layers, arguments.sample * (5 if case.name.startswith("short") else 1))


if __name__ == "__main__":
    main()
