"""Times the sweep of all heads at the last token on each family, beside TransformerLens, and the tuned kernels beside
torch's default.

TransformerLens makes a whole pass for each head, so it is timed on a sample of heads and scaled up. The run fails if
the numbers disagree, if a family misses its target, or if the tuned kernels lose.
"""

import argparse
import gc
import sys
import time
from contextlib import nullcontext
from tempfile import TemporaryDirectory
from unittest.mock import patch

import torch
from peers import with_transformer_lens
from timing import SMOL, row, timed, usable_pairs
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

import cellmech as cm
from cellmech.engine.backends import bridge
from cellmech.engine.runner import Runner
from cellmech.engine.trace import Run

WINDOW = 128
SHORT_PROMPT = 15
# Each has a name on the hub, or else a type that is built with random weights, and the least speed-up that passes.
FAMILIES = {
    "gpt2": ("openai-community/gpt2", 100),
    "pythia": ("EleutherAI/pythia-160m", 100),
    "gemma3": ("gemma3_text", 100),
    "mistral": ("mistral", 100),
    "smollm2": (SMOL, 200),
}
SHAPE = ("vocab_size", "hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads", "head_dim")
# Where both sides run the same kernels, their times still differ by about this much.
NOISE = 0.1
# Pythia's logits are near 800, so float32 rounds their differences by about a fifth of this.
TOLERANCE = 5e-3


def save_random(model_type, folder):
    """Saves a model of SmolLM2-135M's shape and tokenizer, whose window is shorter than the prompt."""
    smol = AutoConfig.from_pretrained(SMOL)
    names = (*SHAPE, "num_key_value_heads", "tie_word_embeddings", "bos_token_id", "eos_token_id", "pad_token_id")
    config = AutoConfig.for_model(model_type, sliding_window=WINDOW, **{name: getattr(smol, name) for name in names})
    torch.manual_seed(0)
    AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    AutoTokenizer.from_pretrained(SMOL).save_pretrained(folder)
    return folder


def against_transformer_lens(model, pair, sample):
    """Returns the sweep's time, its speed-up, and the largest difference between the two libraries' numbers."""
    runs = [timed(lambda: cm.patch_heads(model, [pair], min_gap=0)) for _ in range(2)]
    result, ours = min(runs, key=lambda run: run[1])
    if result.provenance["engine"] != "packed":
        raise SystemExit(f"{model.cfg.model_name} took the slow loop.")
    found = result.data["logit_diff"]
    # TransformerLens takes the same time for every head, so its sample is the heads that change the most.
    change = abs(found - result.data["corrupt_logit_diff"]).to_series()
    cells, encoded = list(change.nlargest(sample).index), pair.encode(Runner(model).encoder)
    values, caching, seconds = with_transformer_lens(model, encoded, cells)
    difference = max(abs(float(found.loc[cell]) - value) for cell, value in zip(cells, values, strict=True))
    return ours, (caching + seconds * found.size / sample) / ours, difference


def kernels_gain(model, ids, repeats):
    """Returns how many times faster a pass is with the tuned kernels. The two take turns, and the best counts."""
    runners, times = {}, {True: [], False: []}
    for tuned in times:
        runners[tuned] = Runner(model)
        # A runner chooses its kernels at its first run.
        with nullcontext() if tuned else patch.object(bridge, "cpu_forwards", lambda *_: []):
            runners[tuned].run([Run(ids[:SHORT_PROMPT])])
    for _ in range(repeats):
        for tuned, runner in runners.items():
            times[tuned].append(timed(lambda runner=runner: runner.run([Run(ids)]))[1])
    return min(times[False]) / min(times[True])


def measure(name, source, arguments):
    """Prints a family's row, and returns whether it met its targets."""
    model, target = cm.load_model(source, dtype="float32"), FAMILIES[name][1]
    pair = next(usable_pairs(model, arguments.size, "both", "question"))
    ids = pair.encode(Runner(model).encoder).clean.ids
    seconds, speed_up, difference = against_transformer_lens(model, pair, arguments.sample)
    gains = kernels_gain(model, ids, 2), kernels_gain(model, ids[:SHORT_PROMPT], 7)
    figures = f"{seconds:.2f} s", f"{speed_up:.0f}x", f"{target}x", f"{difference:.0e}"
    row(name, len(ids), *figures, *(f"{gain:.2f}x" for gain in gains))
    return speed_up >= target and difference < TOLERANCE and min(gains) > 1 - NOISE


@torch.no_grad()
def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("families", nargs="*", default=list(FAMILIES), help=f"any of {', '.join(FAMILIES)}")
    parser.add_argument("--size", type=int, default=12, help="rows and columns")
    parser.add_argument("--sample", type=int, default=2, help="heads that TransformerLens is timed on")
    arguments, start = parser.parse_args(), time.perf_counter()
    if unknown := set(arguments.families) - FAMILIES.keys():
        parser.error(f"there is no family {unknown.pop()}")
    print(f"float32, {arguments.size} x {arguments.size}, {torch.get_num_threads()} threads\n")
    kernels = "Tuned kernels against the default", f"At {SHORT_PROMPT} tokens"
    row("Model", "Tokens", "cellmech", "Against TransformerLens", "Target", "Largest difference", *kernels, header=True)
    missed = []
    for name in arguments.families:
        source = FAMILIES[name][0]
        with TemporaryDirectory() as folder:
            if not measure(name, source if "/" in source else save_random(source, folder), arguments):
                missed.append(name)
        gc.collect()
    print(f"\n{time.perf_counter() - start:.0f} s in all.")
    if missed:
        sys.exit(f"Short of a target: {', '.join(missed)}.")


if __name__ == "__main__":
    main()
