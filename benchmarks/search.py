"""Times attribution, and attribution with its exact check, beside an exhaustive sweep of heads at all positions.

TransformerLens is timed on a sample of heads and scaled up. The exhaustive top 20 comes from cellmech's exact
patching of every head, which must agree with TransformerLens on that sample.
"""

import argparse
import random
from itertools import islice

import numpy as np
import torch
from peers import with_transformer_lens
from timing import SMOL, announce, row, timed, usable_pairs

import cellmech as cm
from cellmech.engine.backends.models import encoder_for
from cellmech.results.result import by_score

TOP = 20


def compare(model, pair, sample):
    count, encoded = model.cfg.n_layers * model.cfg.n_heads, pair.encode(encoder_for(model))
    everything = cm.search_heads(model, pair, shortlist=count, top=TOP).data
    (estimates, estimating), (found, searching) = (
        timed(lambda: cm.attribute_heads(model, pair)),
        timed(lambda: cm.search_heads(model, pair, top=TOP)),
    )
    order = by_score(abs(everything["effect"]))
    heads, ends = random.Random(0).sample(order, sample), cm.patch_heads(model, pair, layers=[0]).data
    with torch.no_grad():
        values, caching, seconds = with_transformer_lens(model, encoded, heads, positions=slice(None))
    ours = [float(ends["corrupt_logit_diff"] + everything["effect"][head] * ends["weight"][0]) for head in heads]
    if not (difference := np.abs(np.subtract(ours, values)).max()) < 1e-3:
        raise SystemExit(f"The logit differences disagree by {difference}.")
    theirs = caching + seconds * count / sample
    hits = [len(set(order[:TOP]) & set(by_score(abs(r.data[r.ranked_by]))[:TOP])) for r in (estimates, found)]
    ours = [(f"{own:.1f} s", f"{theirs / own:.1f}x", n) for own, n in zip((estimating, searching), hits, strict=True)]
    row(len(encoded), f"{theirs:.0f} s", *ours[0], *ours[1], f"{difference:.0e}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=SMOL)
    parser.add_argument("--size", type=int, default=8, help="rows and columns")
    parser.add_argument("--pairs", type=int, default=2, help="each is searched on its own")
    parser.add_argument("--sample", type=int, default=6, help="heads that TransformerLens is timed on")
    arguments = parser.parse_args()
    model = cm.load_model(arguments.model, dtype="float32")
    announce(model, arguments.size)
    each = ("Faster", f"Of the top {TOP}")
    row("Tokens", "TransformerLens", "Attribution", *each, "With the check", *each, "Largest difference", header=True)
    for pair in islice(usable_pairs(model, arguments.size, "column", "swap", min_gap=0.25), arguments.pairs):
        compare(model, pair, arguments.sample)


if __name__ == "__main__":
    main()
