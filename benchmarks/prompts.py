"""The four pairs on which sites, paths and the drop-in are timed, and what those benchmarks share."""

from typing import Any, NamedTuple

import numpy as np
import torch
from timing import SMOL, timed, usable_pairs

import cellmech as cm
from cellmech.engine.runner import Runner
from cellmech.engine.trace import Run

GPT2 = "openai-community/gpt2"
_SHORT = "Then, {} and {} went to the store, and {} gave milk to"
_LARGEST_DIFFERENCE = 1e-3


class Case(NamedTuple):
    name: str
    model: Any
    pair: cm.Pair
    encoded: Any


def short_pair(early=False):
    """Makes two prompts of 15 tokens on GPT-2, which differ in their fourth token from the end, or in their third."""
    clean = _SHORT.format("Mary", "John", "John")
    if early:
        return cm.Pair.from_text(clean, _SHORT.format("Anne", "John", "John"), " Mary", " Anne")
    return cm.Pair.from_text(clean, _SHORT.format("Mary", "John", "Mary"), " Mary", " John")


def table_pair(model, size=12, early=False):
    """Makes a pair that differs in the question's column or, if `early`, in the order of the table's headers."""
    return next(usable_pairs(model, size, "column", "swap" if early else "question"))


def cases(size=12, early_size=None):
    """Yields the short pairs on GPT-2 and then the tables on SmolLM2-135M, in float32, the late one of each first.

    `early_size` gives the table that differs early a size of its own, since it costs far more to sweep.
    """
    sizes = {"late": size, "early": early_size or size}
    for kind, name in (("short", GPT2), ("table", SMOL)):
        model = cm.load_model(name, dtype="float32")
        for when in ("late", "early"):
            early = when == "early"
            pair = short_pair(early) if kind == "short" else table_pair(model, sizes[when], early)
            yield Case(f"{kind}, differs {when}", model, pair, cm.show_regions(model, pair))


def token_ids(encoded, device):
    """Returns the clean and the corrupt tokens, each as a batch of one."""
    return tuple(torch.tensor([side.ids], device=device) for side in (encoded.clean, encoded.corrupt))


def token_layer_seconds(model, tokens):
    """Prices one token in one layer, by a packed row that holds copies of the prompt, with no work shared."""
    runner = Runner(model)
    runs = [Run(tokens)] * max(1, 512 // len(tokens))
    seconds = min(timed(lambda: runner.run(runs))[1] for _ in range(2))
    return seconds / (len(runs) * len(tokens) * model.cfg.n_layers)


def require_agreement(name, ours, theirs):
    """Returns the largest difference between two methods' numbers, and stops the benchmark if they disagree."""
    difference = float(np.abs(np.asarray(ours, float) - np.asarray(theirs, float)).max())
    if not difference < _LARGEST_DIFFERENCE:
        raise SystemExit(f"{name}: the numbers disagree by {difference}.")
    return difference
