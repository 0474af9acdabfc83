"""Times cellmech's sweeps beside TransformerLens, nnsight and the floor, and checks that the numbers agree.

The peers make a whole pass for each cell, so they are timed on a sample of cells and scaled up.
"""

import argparse
import random
import statistics

import numpy as np
import torch
from peers import with_nnsight, with_transformer_lens
from timing import SMOL, announce, row, timed, usable_pairs
from transformers import AutoModelForCausalLM

import cellmech as cm
from cellmech.engine.runner import Runner
from cellmech.engine.trace import Run

SWEEPS = [
    ("all heads at the last token", "both", "question"),
    ("layer x region, CL's protocol", "column", "question"),
    ("layer x region, swap", "column", "swap"),
]


def floor(pair, cells, spans, depth):
    """Counts the token-layers that no exact method avoids.

    They are the clean run, the corrupt run from where it differs, and for each cell all that follows the first token
    that it changes, in the layers from its own on. In the last layer only the last token counts.
    """
    clean, corrupt = pair.clean.ids, pair.corrupt.ids
    differing = [at for at, (one, other) in enumerate(zip(clean, corrupt, strict=False)) if one != other]
    work = (len(clean) + len(corrupt) - differing[0]) * (depth - 1) + 2
    for layer, n in cells:
        if not spans:
            changed = [-1]
        elif layer == 0:
            changed = [at for at in spans[n] if at in differing]
        else:
            changed = [at for at in spans[n] if at >= differing[0]]
        if changed:
            work += len(corrupt[changed[0] :]) * (depth - 1 - layer) + 1
    return work


def pass_times(model, hf, pair):
    """Times a plain pass in transformers, and cellmech's own, whose matrix products may be faster."""
    ids, runner = torch.tensor([pair.clean.ids], device=hf.device), Runner(model)
    passes = (lambda: hf(ids, logits_to_keep=1, use_cache=False), lambda: runner.run([Run(pair.clean.ids)]))
    return [min(timed(one)[1] for _ in range(2)) for one in passes]


def compare(model, hf, arguments, name, change, protocol):
    pair, depth = next(usable_pairs(model, arguments.size, change, protocol)), model.cfg.n_layers
    encoded, layers = pair.encode(Runner(model).encoder), range(0, depth, arguments.every if protocol == "swap" else 1)
    spans = None if change == "both" else {n: list(span) for n, span in encoded.regions().items() if span}
    sweep = cm.patch_regions if spans else cm.patch_heads
    runs = [
        timed(lambda: sweep(model, [pair], layers=layers, min_gap=0)) for _ in range(1 if protocol == "swap" else 3)
    ]
    ours, found = statistics.median(seconds for _, seconds in runs), runs[0][0].data["logit_diff"]
    cells = [(layer, n) for layer in layers for n in spans or range(model.cfg.n_heads)]
    # A peer's time is the same for every cell, so half of its sample are the cells that change the most.
    unpatched = float(runs[0][0].data["corrupt_logit_diff"])
    cells.sort(key=lambda cell: -abs(float(found.loc[cell]) - unpatched))
    half, speed_ups, differences = arguments.sample // 2, [], []
    sample = cells[:half] + random.Random(0).sample(cells[half:], arguments.sample - half)
    for peer, own in ((with_transformer_lens, model), (with_nnsight, hf)):
        peer(own, encoded, sample[:1], spans)  # To warm up.
        values, caching, seconds = peer(own, encoded, sample, spans)
        differences += [float(found.loc[cell]) - value for cell, value in zip(sample, values, strict=True)]
        speed_ups.append(f"{(caching + seconds * len(cells) / len(sample)) / ours:.1f}x")
    if not (difference := np.abs(differences).max()) < 1e-3:
        raise SystemExit(f"{name}: the logit differences disagree by {difference}.")
    passes = floor(encoded, cells, spans, depth) / (len(encoded.clean) * depth)
    over = [f"{ours / (passes * seconds):.2f}x" for seconds in pass_times(model, hf, encoded)]
    row(name, len(encoded), f"{ours:.2f} s", *speed_ups, *over, f"{difference:.0e}")


@torch.no_grad()
def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=SMOL)
    parser.add_argument("--size", type=int, default=12, help="rows and columns")
    parser.add_argument("--sample", type=int, default=6, help="cells that the peers are timed on")
    parser.add_argument("--every", type=int, default=1, help="all methods patch every n-th layer of the swap map")
    arguments = parser.parse_args()
    model = cm.load_model(arguments.model, dtype="float32")
    hf = AutoModelForCausalLM.from_pretrained(arguments.model, dtype=torch.float32).to(model.cfg.device)
    announce(model, arguments.size)
    peers, floors = ("Against TransformerLens", "Against nnsight"), ("Over the floor", "Over its own floor")
    row("Sweep", "Tokens", "cellmech", *peers, *floors, "Largest difference", header=True)
    for sweep in SWEEPS:
        compare(model, hf, arguments, *sweep)


if __name__ == "__main__":
    main()
