"""An audit of one layout, against transformers' `generate` on one question at a time.

    python benchmarks/audit.py [--model NAME] [--rows 30] [--columns 8] [--sample 8]

The audit is timed whole, with its tokenising, judging and statistics. Each peer is timed on a sample of the questions,
already tokenised, and scaled to all of them. The cached peer reads the table once, and crops its cache back to it
after each answer. Any answer that differs from a peer's ends the benchmark.
"""

import argparse
import time
from random import Random

import torch
from timing import SMOL, row
from transformers import AutoModelForCausalLM, DynamicCache

import cellmech as cm
from cellmech.analyses.own_table.attempt import make_attempt
from cellmech.engine.backends.models import encoder_for
from cellmech.engine.generation import line_ended
from cellmech.tasks.own_prompt import cell_lookup
from cellmech.tasks.scoring import first_line
from cellmech.tasks.tokens import common_length


def sheet(rows, columns):
    """Makes a sheet of orders, with numbers of two to four digits."""
    random = Random(0)
    names = ["Qty", "Price", "Tax", "Weight", "Stock", "Cost", "Margin", "Length", "Width", "Height", "Depth"]
    body = [[f"SO-{1000 + at}", *(str(random.randint(10, 2000)) for _ in names[1:columns])] for at in range(rows)]
    return cm.Table(["Order", *names[: columns - 1]], body)


def generated(peer, encoder, prompt, limit, cache=None):
    def at_end_of_line(ids, scores, **_):
        return torch.tensor([line_ended(encoder.decode(ids[0, len(prompt) :].tolist()))], device=ids.device)

    given = torch.tensor([prompt], device=peer.device)
    options = {"max_new_tokens": limit, "do_sample": False, "stopping_criteria": [at_end_of_line]}
    written = peer.generate(given, attention_mask=torch.ones_like(given), past_key_values=cache, **options)
    return first_line(encoder.decode(written[0, len(prompt) :].tolist()))


@torch.no_grad()
def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", default=SMOL)
    parser.add_argument("--rows", type=int, default=30)
    parser.add_argument("--columns", type=int, default=8)
    parser.add_argument("--sample", type=int, default=8, help="questions for the plain peer; the cached gets 4 times")
    parser.add_argument("--cpu-time", action="store_true", help="for a busy machine, with one thread")
    options = parser.parse_args()
    clock = time.process_time if options.cpu_time else time.perf_counter

    model, table = cm.load_model(options.model, dtype="float32"), sheet(options.rows, options.columns)
    peer = AutoModelForCausalLM.from_pretrained(options.model, dtype=torch.float32).to(model.cfg.device)
    encoder, cells = encoder_for(model), [(at, column) for at in range(options.rows) for column in table.value_columns]
    attempts = {cell: make_attempt(encoder, cell_lookup(table, cell, "markdown"), "markdown", False) for cell in cells}
    prompts = {cell: attempt.tokens.ids for cell, attempt in attempts.items()}
    shared = common_length(min(prompts.values()), max(prompts.values()))
    # The engine's check is made once for each model, and both libraries warm up.
    cm.audit(model, sheet(2, 2), layouts=[])
    generated(peer, encoder, prompts[cells[0]][:32], 4)

    start = clock()
    said = cm.audit(model, table, layouts=[], cells=len(cells)).result.data["response"].sel(layout="markdown")
    ours = clock() - start

    def time_peer(count, cache=None):
        sample, start = Random(count).sample(cells, min(count, len(cells))), clock()
        for at, column in sample:
            answer = generated(peer, encoder, prompts[at, column], attempts[at, column].limit, cache)
            if answer != said[at, column - 1].item():
                raise SystemExit(
                    f"Cell {at, column}: {answer!r} from transformers, {said[at, column - 1].item()!r} here."
                )
            if cache is not None:
                cache.crop(shared - cache.get_seq_length())
        return len(sample), (clock() - start) * len(cells) / len(sample)

    plain_count, plain = time_peer(options.sample)
    cache, start = DynamicCache(config=peer.config), clock()
    peer(torch.tensor([prompts[cells[0]][:shared]], device=peer.device), past_key_values=cache, logits_to_keep=1)
    reading = clock() - start
    cached_count, cached = time_peer(4 * options.sample, cache)

    print(f"{options.model}, float32, {options.rows} x {options.columns}: {len(cells)} questions after {shared} tokens")
    print(f"{model.cfg.device}, {torch.get_num_threads()} threads; every compared answer is the same\n")
    row("Way", "Questions timed", "Seconds for all", "The audit's speed-up", "Target", header=True)
    row("cm.audit", len(cells), f"{ours:.1f}", "", "")
    row("generate", plain_count, f"{plain:.1f}", f"{plain / ours:.1f}x", "10x")
    row("generate, table cached", cached_count, f"{reading + cached:.1f}", f"{(reading + cached) / ours:.1f}x", "2x")


if __name__ == "__main__":
    main()
