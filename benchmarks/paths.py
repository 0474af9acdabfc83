"""Times path patching from every head to the logits, beside a loop of passes and the floor, and compares the numbers.

The loop is plain transformers with torch's hooks. It caches both prompts once, and then makes one pass for each
sender, which unembeds only the last token. It is timed on a sample of senders and scaled up.
"""

import argparse
import random
import statistics
from contextlib import ExitStack
from functools import cache, partial
from itertools import product

import torch
from prompts import cases, require_agreement, token_ids, token_layer_seconds
from timing import row, timed
from transformers import AutoModelForCausalLM

import cellmech as cm
from cellmech.tasks.tokens import common_length


@cache
def plain_model(name, device):
    return AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32).to(device)


def one_pass(hf, ids, frozen=None):
    """Returns the last logits and each layer's heads' outputs, which are those of `frozen` if it is given."""
    projections = [module for name, module in hf.named_modules() if name.endswith(("attn.o_proj", "attn.c_proj"))]
    seen = []

    def visit(layer, module, inputs):
        seen.append(frozen[layer] if frozen else inputs[0])
        return seen[-1]

    with ExitStack() as hooks:
        for layer, projection in enumerate(projections):
            hooks.enter_context(projection.register_forward_pre_hook(partial(visit, layer)))
        return hf(ids, logits_to_keep=1, use_cache=False).logits[0, -1], seen


def loop(hf, pair, senders):
    """Returns the senders' logit differences, the seconds for the two caches, and the seconds for each sender."""
    clean, corrupt = token_ids(pair, hf.device)
    (own, other), caching = timed(lambda: [one_pass(hf, ids)[1] for ids in (clean, corrupt)])

    def margin(layer, head):
        width = own[layer].shape[-1] // hf.config.num_attention_heads
        frozen, columns = [*own[:layer], own[layer].clone(), *own[layer + 1 :]], slice(head * width, (head + 1) * width)
        frozen[layer][..., columns] = other[layer][..., columns]
        logits = one_pass(hf, clean, frozen)[0]
        return float(logits[pair.answer] - logits[pair.foil])

    margins, seconds = timed(lambda: [margin(*sender) for sender in senders])
    return margins, caching, seconds / len(senders)


def floor(pair, senders, depth):
    """Counts the token-layers of the clean run, of the corrupt run from where it differs, and of one token for each
    sender in the layers from its own on.
    """
    clean, corrupt = pair.clean.ids, pair.corrupt.ids
    prompts = len(clean) + len(corrupt) - common_length(clean, corrupt)
    return prompts * depth + sum(depth - layer for layer, _ in senders)


def compare(case, sample_size, repeats):
    model, cfg = case.model, case.model.cfg
    hf, senders = plain_model(cfg.model_name, str(cfg.device)), list(product(range(cfg.n_layers), range(cfg.n_heads)))
    runs = [timed(lambda: cm.patch_paths(model, case.pair, min_gap=0)) for _ in range(repeats)]
    ours, result = statistics.median(seconds for _, seconds in runs), runs[0][0]
    # The loop's time is the same for every sender, so half of its sample are the strongest ones.
    sample = result.top(sample_size // 2) + random.Random(0).sample(senders, sample_size // 2)
    one_pass(hf, token_ids(case.encoded, hf.device)[0][:, :16])  # To warm up.
    margins, caching, each = loop(hf, case.encoded, sample)
    theirs = caching + each * len(senders)
    difference = require_agreement(case.name, result.at(sample)["logit_diff"], margins)
    least = floor(case.encoded, senders, cfg.n_layers) * token_layer_seconds(model, case.encoded.clean.ids)
    times = f"{ours:.2f} s", f"{theirs:.1f} s", f"{theirs / ours:.0f}x", f"{ours / least:.2f}x"
    row(case.name, len(case.encoded), len(senders), *times, f"{difference:.0e}")


@torch.no_grad()
def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=12, help="rows and columns")
    parser.add_argument("--sample", type=int, default=6, help="senders that the loop is timed on")
    parser.add_argument("--repeats", type=int, default=3, help="runs of cellmech, of which the median counts")
    arguments = parser.parse_args()
    columns = "cellmech", "The loop", "Against the loop", "Over the floor", "Largest difference"
    row("Pair", "Tokens", "Senders", *columns, header=True)
    for case in cases(arguments.size):
        compare(case, arguments.sample, arguments.repeats)


if __name__ == "__main__":
    main()
