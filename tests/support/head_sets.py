"""Pairs, and the effect of a set of heads on one of them in plain transformers."""

from functools import cache

import oracle

import cellmech as cm

EVERY = [(layer, head) for layer in range(3) for head in range(4)]


@cache
def usable(model, n):
    """The pairs on which these random weights happen to prefer the answer most."""
    pairs = {pair.id: pair for pair in cm.counterfactuals(model, cm.generate(16 + 4 * n, 4, 4), "column", "swap")}
    gaps = cm.patch_heads(model, list(pairs.values()), layers=[2], min_gap=0).data["weight"]
    return [pairs[name] for name in gaps.sortby(-gaps)["example"].values[:n]]


class Loop:
    """One pair in plain transformers."""

    def __init__(self, model, hf, pair):
        self.hf, self.pair = hf, pair.encode(oracle.encoder(model))
        self.ids = {side: getattr(self.pair, side).ids for side in ("clean", "corrupt")}
        self.z = {side: oracle.run(hf, ids)[1]["z"] for side, ids in self.ids.items()}
        self.clean, self.corrupt = (oracle.margin(hf, ids, self.pair) for ids in self.ids.values())

    def effect(self, heads, direction="denoise", where=slice(None), share=1.0):
        into, donor = ("corrupt", "clean") if direction == "denoise" else ("clean", "corrupt")

        def blend(layer):
            def edit(z):
                for head in (head for at, head in heads if at == layer):
                    z[where, head] += share * (self.z[donor][layer][where, head] - z[where, head])

            return edit

        margin = oracle.margin(self.hf, self.ids[into], self.pair, z={layer: blend(layer) for layer in range(3)})
        return (margin - self.corrupt if direction == "denoise" else self.clean - margin) / (self.clean - self.corrupt)

    def faithfulness(self, heads):
        return 1 - self.effect([head for head in EVERY if head not in heads], "noise")
