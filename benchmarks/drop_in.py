"""Times `cellmech.patching` beside `transformer_lens.patching` and the floor, and checks that the numbers agree.

TransformerLens makes a whole pass for each cell, so it is timed on a sample of cells and scaled up. On the table that
differs early, both patch every `--every`-th cell. Neither time includes the clean cache, which the user already has.
"""

import argparse
import random
import warnings
from unittest import mock

import torch
from prompts import cases, require_agreement, token_ids, token_layer_seconds
from timing import row, timed
from transformer_lens import patching as theirs

from cellmech import patching as ours
from cellmech.engine.backends.models import adapter_for

SWEEPS = {"resid_pre": "get_act_patch_resid_pre", "z": "get_act_patch_attn_head_out_all_pos"}
# The bridge lists every hook that is switched off, at each cached run.
warnings.filterwarnings("ignore", "run_with_cache: skipped")


def floor(site, cells, clean, corrupt, depth):
    """Counts the token-layers and the rows of logits that no exact method for any metric avoids.

    They are the corrupt run, and for each cell all that follows the first token that it changes, in the blocks that it
    enters. The rest of a patched head's own block counts as nothing.
    """
    differing = (clean != corrupt)[0].nonzero()[:, 0].tolist()
    length = corrupt.shape[1]
    work, rows = length * depth, length
    for layer, place in cells.to_numpy().tolist():
        if site == "z":
            tokens, layer = length - differing[0], layer + 1
        elif place in differing or (layer > 0 and place > differing[0]):
            tokens = length - place
        else:
            continue
        work, rows = work + tokens * (depth - layer), rows + tokens
    return work, rows


def logit_row_seconds(model):
    """Prices one token's logits, by the engine's product of many rows."""
    states, adapter = torch.randn(256, model.cfg.d_model, device=model.cfg.device), adapter_for(model)
    return min(timed(lambda: adapter.logits(states))[1] for _ in range(2)) / 256


def compare(case, site, arguments, prices):
    model, pair, sweep = case.model, case.encoded, SWEEPS[site]
    clean, corrupt = token_ids(pair, model.cfg.device)
    _, cache = model.run_with_cache(clean, names_filter=lambda name: name.endswith(f"hook_{site}"))

    def patch(module, cells):
        def margin(logits):
            return logits[0, -1, pair.answer] - logits[0, -1, pair.foil]

        return getattr(module, sweep)(model, corrupt, cache, margin, index_axis_names=None, index_df=cells)

    places = model.cfg.n_heads if site == "z" else corrupt.shape[1]
    cells = theirs.make_df_from_ranges([model.cfg.n_layers, places], ["layer", "place"])
    if case.name == "table, differs early":
        cells = cells.iloc[:: arguments.every * (len(cells) // 270)].reset_index(drop=True)
    if case.name.endswith("late"):
        patch(ours, cells.iloc[-1:])  # To warm up, and for the engine's check, which is once per model and site.
    found, seconds = timed(lambda: patch(ours, cells))

    # TransformerLens's time is the same for every cell, so half of its sample are the cells that change the most.
    size = arguments.sample * (1 if case.name.startswith("table") else 8)
    order = (found - found.median()).abs().argsort(descending=True).tolist()
    sample = order[: size // 2] + random.Random(0).sample(order[size // 2 :], size - size // 2)
    expected, sampled = timed(lambda: patch(theirs, cells.iloc[sample]))
    difference = require_agreement(f"{case.name}, {site}", found[sample].cpu(), expected.cpu())
    work, rows = floor(site, cells, clean, corrupt, model.cfg.n_layers)
    least = work * prices[0] + rows * prices[1]
    against = sampled / size * len(cells) / seconds
    figures = f"{seconds:.2f} s", f"{against:.1f}x", f"{seconds / least:.2f}x", f"{rows * prices[1] / least:.0%}"
    row(case.name, f"`{sweep}`", corrupt.shape[1], len(cells), *figures, f"{difference:.0e}")


@torch.no_grad()
def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=12, help="rows and columns of the tables")
    parser.add_argument("--sample", type=int, default=2, help="cells of a table that TransformerLens is timed on")
    parser.add_argument("--every", type=int, default=29, help="the share of cells on the table that differs early")
    arguments = parser.parse_args()
    print(f"float32, {torch.get_num_threads()} threads, no gradients\n")
    figures = "cellmech", "Against TransformerLens", "Over the floor", "Logits' share of the floor"
    row("Pair", "Sweep", "Tokens", "Cells", *figures, "Largest difference", header=True)
    with mock.patch.object(theirs, "tqdm", iter):
        for case in cases(arguments.size):
            prices = token_layer_seconds(case.model, case.encoded.corrupt.ids), logit_row_seconds(case.model)
            for site in SWEEPS:
                compare(case, site, arguments, prices)


if __name__ == "__main__":
    main()
