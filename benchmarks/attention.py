"""What the attention measures cost: time against plain generation, and memory against `run_with_cache`.

    python benchmarks/attention.py [--model NAME] [--dtype float32] [--tokens 4000] [--cap-gib 10]

`run_with_cache` holds every layer's scores and patterns, which at 4,000 tokens can exceed the machine's
memory. So each memory figure comes from a process of its own, which is watched and ended once its resident
memory passes the cap, or once the machine has under 2 GiB to spare. Such a figure is a lower bound.
"""

import argparse
import resource
import subprocess
import sys
import time
from collections.abc import Callable

import psutil

import cellmech as cm
from cellmech.tasks.benchmarks import Question
from cellmech.tasks.questions import Limits, pose

GIB = 1 << 30
SPARE = 2 * GIB
LIMITS = Limits(answer=16)


def long_question(model: object, tokens: int) -> tuple[Question, tuple[int, ...]]:
    """Makes a question whose table has as few rows as bring its prompt to this many tokens."""
    from cellmech.engine.backends.models import encoder_for

    encoder, tables = encoder_for(model), [example.table for example in cm.generate(100, 20, 8)]
    rows = [row for table in tables for row in table.rows]
    for count in range(1, len(rows)):
        table = cm.Table(tables[0].header, rows[:count])
        question = Question("long", "generated", "What is the first row's last value?", rows[0][-1:], table)
        if len(ids := encoder.encode(pose(question).prompt).ids) >= tokens:
            return question, ids
    raise SystemExit(f"Cannot build a prompt of {tokens} tokens; ask for fewer.")


def fastest(work: Callable[[], object], repeats: int) -> float:
    seconds = []
    for _ in range(repeats):
        started = time.perf_counter()
        work()
        seconds.append(time.perf_counter() - started)
    return min(seconds)


def report_time(options: argparse.Namespace) -> None:
    import torch
    from transformers import AutoModelForCausalLM

    from cellmech.analyses.questions.attention import measure_attention
    from cellmech.engine.generation import generate
    from cellmech.engine.runner import Runner
    from cellmech.engine.trace import Run

    model = cm.load_model(options.model, device="cpu", dtype=options.dtype)
    runner, questions = Runner(model), cm.generate(options.questions, 12, 8)
    prompts = [runner.encoder.encode(pose(question).prompt).ids for question in questions]
    reference = AutoModelForCausalLM.from_pretrained(options.model, dtype=runner.adapter.dtype)

    def unobserved() -> list:
        return generate(runner, [Run(ids) for ids in prompts], [LIMITS.answer] * len(prompts))

    # This also warms up, and makes the engine's one check of the model.
    lengths = [len(generation.tokens) for generation in unobserved()]

    def in_transformers() -> None:
        for ids, new in zip(prompts, lengths, strict=True):
            given = torch.tensor([ids])
            counts = {"min_new_tokens": new, "max_new_tokens": new, "pad_token_id": 0}
            reference.generate(given, attention_mask=torch.ones_like(given), do_sample=False, **counts)

    measured = fastest(lambda: measure_attention(model, questions, limits=LIMITS), options.repeats)
    print(f"{len(prompts)} prompts of {sum(map(len, prompts))} tokens in all, and {sum(lengths)} new tokens")
    print(f"measure_attention, with the lens and expert counts: {measured:.1f} s")
    for name, work in (("cellmech's engine", unobserved), ("transformers, one by one", in_transformers)):
        plain = fastest(work, options.repeats)
        print(f"plain generation in {name}: {plain:.1f} s; ratio {measured / plain:.2f} (target: 1.5 at most)")


def use_memory(options: argparse.Namespace) -> None:
    """Does the work in the child process, and prints the peak in bytes."""
    import torch

    from cellmech.analyses.questions.attention import measure_attention

    model = cm.load_model(options.model, device="cpu", dtype=options.dtype)
    question, ids = long_question(model, options.tokens)
    if options.child == "measure_attention":
        measure_attention(model, [question], limits=LIMITS)
    else:
        with torch.no_grad():
            model.run_with_cache(torch.tensor([ids]))
    print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024))


def watched_peak(work: str, cap: float) -> tuple[int, bool]:
    """Runs the work in a child process, and returns its peak resident bytes and whether it was allowed to finish."""
    with psutil.Popen([sys.executable, *sys.argv, "--child", work], stdout=subprocess.PIPE) as child:
        while child.poll() is None:
            resident = child.memory_info().rss
            if resident > cap or psutil.virtual_memory().available < SPARE:
                child.kill()
                return resident, False
            time.sleep(0.02)
        if child.returncode:
            raise SystemExit(f"{work} failed with status {child.returncode}.")
        return int(child.stdout.read().split()[-1]), True


def report_memory(options: argparse.Namespace) -> None:
    peaks = {work: watched_peak(work, options.cap_gib * GIB) for work in ("measure_attention", "run_with_cache")}
    for work, (peak, finished) in peaks.items():
        print(f"{work} at {options.tokens} tokens: {'' if finished else 'stopped at '}{peak / GIB:.2f} GiB")
    (own, own_finished), (cached, cached_finished) = peaks.values()
    if not own_finished:
        ratio = "unknown"
    elif cached_finished:
        ratio = f"{own / cached:.2f}"
    else:
        ratio = f"at most {own / cached:.2f}"
    print(f"ratio of peak memory, model included: {ratio} (target: 0.5 at most)")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--dtype", default="float32")
    parser.add_argument("--questions", type=int, default=6)
    parser.add_argument("--repeats", type=int, default=2)
    parser.add_argument("--tokens", type=int, default=4000)
    parser.add_argument("--cap-gib", type=float, default=10)
    parser.add_argument("--only", choices=["time", "memory"])
    parser.add_argument("--child", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.child:
        use_memory(options)
        return
    # Memory comes first, while this process holds no model.
    if options.only != "time":
        report_memory(options)
    if options.only != "memory":
        report_time(options)


if __name__ == "__main__":
    main()
