"""What the benchmarks share."""

import platform
import time

import torch

import cellmech as cm

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def timed(work):
    start = time.perf_counter()
    value = work()
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return value, time.perf_counter() - start


def announce(model, size):
    machine = f"{model.cfg.device}, {torch.get_num_threads()} threads, {platform.machine()}"
    print(f"{model.cfg.model_name} as {type(model).__name__}, float32, {size} x {size}; {machine}\n")


def row(*cells, header=False):
    print(f"| {' | '.join(map(str, cells))} |", flush=True)
    if header:
        print("|---" * len(cells) + "|", flush=True)


def usable_pairs(model, size, change, protocol, min_gap=0):
    """Yields the pairs that have a gap. Finding the first also runs the engine's check, which is once per model."""
    for pair in cm.counterfactuals(model, cm.generate(40, size, size), change, protocol):
        try:
            cm.patch_heads(model, [pair], layers=[model.cfg.n_layers - 1], min_gap=min_gap)
        except cm.CellmechError:
            continue
        yield pair
