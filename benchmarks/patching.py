"""Times cellmech's sweeps beside TransformerLens's own patching, and checks that both give the same numbers.

TransformerLens runs one pass for each cell, so it is timed on a random sample of cells and scaled up.
"""

import argparse
import platform
import random
import statistics
import time

import pandas as pd
import torch
from transformer_lens import patching

import cellmech as cm
from cellmech.engine.models import encoder_for

SWEEPS = [
    ("all heads at the last token", "both", "question"),
    ("layer x region, CL's protocol", "column", "question"),
    ("layer x region, swap", "column", "swap"),
]


def timed(work):
    start = time.perf_counter()
    value = work()
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return value, time.perf_counter() - start


def first_usable_pair(model, size, change, protocol):
    """The first pair with a positive gap. Finding it also runs the engine's check, which is once per model."""
    pairs = cm.counterfactuals(model, cm.generate(20, size, size), change, protocol)
    for pair in pairs:
        try:
            cm.patch_heads(model, [pair], layers=[model.cfg.n_layers - 1], min_gap=0)
        except cm.CellmechError:
            continue
        return pair
    raise SystemExit("No pair has a positive gap.")


def transformer_lens(model, pair, heads, sample):
    """Logit differences of a sample of cells, and the time that all cells would take."""
    clean, corrupt = (torch.tensor([side.ids], device=model.cfg.device) for side in (pair.clean, pair.corrupt))
    spans = {} if heads else {number: list(span) for number, span in pair.regions().items() if span}
    cells = [(layer, n) for layer in range(model.cfg.n_layers) for n in (range(model.cfg.n_heads) if heads else spans)]
    cells_run = random.Random(0).sample(cells, min(sample, len(cells)))

    def setter(activation, index, clean_activation):
        where = (slice(None), -1, index[1]) if heads else (slice(None), spans[index[1]])
        activation[where] = clean_activation[where]
        return activation

    (_, cache), caching = timed(
        lambda: model.run_with_cache(
            clean, names_filter=lambda name: "attn_scores" not in name and "pattern" not in name
        )
    )
    values, seconds = timed(
        lambda: patching.generic_activation_patch(
            model,
            corrupt,
            cache,
            lambda logits: logits[0, -1, pair.answer] - logits[0, -1, pair.foil],
            setter,
            "z" if heads else "resid_pre",
            index_df=pd.DataFrame(cells_run, columns=["layer", "head"]),
        )
    )
    return dict(zip(cells_run, values.tolist(), strict=True)), caching + seconds * len(cells) / len(cells_run)


@torch.no_grad()
def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--size", type=int, default=12, help="rows and columns")
    parser.add_argument("--sample", type=int, default=8, help="cells that TransformerLens is timed on")
    arguments = parser.parse_args()
    model = cm.load_model(arguments.model, dtype="float32")
    machine = f"{model.cfg.device}, {torch.get_num_threads()} threads, {platform.machine()}"
    print(f"{arguments.model} as {type(model).__name__}, float32, {arguments.size} x {arguments.size}; {machine}\n")
    print(
        "| Sweep | Tokens | cellmech | TransformerLens, scaled up | Speed-up | Largest difference |\n"
        + "|---" * 6
        + "|"
    )
    for name, change, protocol in SWEEPS:
        pair, heads = first_usable_pair(model, arguments.size, change, protocol), change == "both"
        sweep = cm.patch_heads if heads else cm.patch_regions
        runs = [timed(lambda: sweep(model, [pair], min_gap=0)) for _ in range(1 if protocol == "swap" else 3)]  # noqa: B023
        ours, encoded = statistics.median(seconds for _, seconds in runs), pair.encode(encoder_for(model))
        expected, theirs = transformer_lens(model, encoded, heads, arguments.sample)
        found = runs[0][0].data["logit_diff"]
        difference = max(abs(float(found.loc[cell]) - value) for cell, value in expected.items())
        if difference > 1e-3:
            raise SystemExit(f"{name}: the two differ by {difference}.")
        print(
            f"| {name} | {len(encoded)} | {ours:.2f} s | {theirs:.0f} s | {theirs / ours:.1f}x | {difference:.0e} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
