"""What a study will cost: each step's work, counted in forward passes, at this machine's measured rate."""

import time
from collections.abc import Callable, Collection, Sequence
from functools import cache, partial
from statistics import mean

import psutil

from cellmech.engine.trace import CACHE, Run, Trace
from cellmech.study.costs import Load, Rates
from cellmech.study.folder import open_manifest
from cellmech.study.gaps import share_with_gap
from cellmech.study.plan import STEPS, affected_by, corrected_since
from cellmech.study.questions import benchmark_sample, table_questions
from cellmech.study.step import Step
from cellmech.study.worker import Worker
from cellmech.tasks.axes import Axis
from cellmech.tasks.counterfactuals import Protocol
from cellmech.tasks.questions import Questions, pose

# Lengths are measured on this many prompts at most.
SAMPLED = 200


def _seconds(work: Callable[[], object]) -> float:
    """Times the faster of two tries, since the first compiles kernels."""
    times = []
    for _ in range(2):
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    return min(times)


def _share_swept(worker: Worker, axis: Axis, protocol: Protocol) -> float:
    # The quick preset's sweeps are too small to be worth a sample.
    return 1 if worker.context.settings.quick else share_with_gap(worker, axis, protocol)


def _lookup_lengths(worker: Worker) -> list[int]:
    tokenizer = worker.runner.encoder.tokenizer
    return [len(tokenizer(str(example.prompt))["input_ids"]) for example in worker.context.examples[:SAMPLED]]


def _question_lengths(worker: Worker, questions: Questions) -> list[int]:
    tokenizer, table_format = worker.runner.encoder.tokenizer, worker.context.settings.format
    return [len(tokenizer(str(pose(one, table_format).prompt))["input_ids"]) for one in questions[:SAMPLED]]


def _rates(worker: Worker) -> Rates:
    """Times this machine on prompts of the study's typical length."""
    runner, lengths = worker.runner, _lookup_lengths(worker)
    # Time is spent where the tokens are, so the typical prompt is longer than the mean one.
    typical = min(runner.adapter.model.cfg.n_ctx - 3, round(sum(n * n for n in lengths) / sum(lengths)))
    text = " ".join(example.prompt for example in worker.context.examples[:8])
    ids = (runner.encoder.tokenizer(text)["input_ids"] * 8)[:typical]
    runs = [Run(ids, keep=CACHE)] * max(1, min(runner.budget.row_tokens // typical, 32))
    traces: list[Trace] = []

    def read() -> None:
        traces[:] = runner.run(runs, room=2)
        runner.logits(traces).cpu()

    def step() -> None:
        runner.extend(traces, ids[-len(traces) :])
        runner.logits(traces).cpu()

    return Rates(_seconds(read) / (len(runs) * typical), _seconds(step))


def load_of(worker: Worker, rates: Rates, share_with_gap: Callable[[Axis, Protocol], float]) -> Load:
    """Gathers the sizes on which a study's costs depend, without running the model."""
    runner, context = worker.runner, worker.context
    length, questions = mean(_lookup_lengths(worker)), table_questions(context)
    shared = len(runner.encoder.tokenizer(context.examples[0].prompt.part("demonstration"))["input_ids"])
    kept, bytes_each = runner.kept.memory + runner.kept.disk, runner.budget.token_bytes
    return Load(
        context.settings,
        rates,
        runner.adapter.n_layers,
        runner.adapter.n_heads,
        lookup=length - shared,
        batch_tokens=runner.budget.batch_bytes / bytes_each,
        reread=max(0.0, 1 - kept / (len(context.examples) * length * bytes_each)),
        questions=len(questions),
        question=mean(_question_lengths(worker, questions) or [length]),
        maths=len(benchmark_sample(context.settings, maths=True)),
        experts=runner.adapter.experts is not None,
        share_with_gap=share_with_gap,
    )


def _bytes(worker: Worker, load: Load, longest: int) -> float:
    """Adds up what is loaded, the clean runs kept, the probes' sums, and a batch or else one long HTML example."""
    runner, adapter = worker.runner, worker.runner.adapter
    loaded = psutil.Process().memory_info().rss if adapter.device.type == "cpu" else runner.budget.weight_bytes
    kept = min(runner.kept.memory, 6 * load.settings.tables * load.lookup * runner.budget.token_bytes)
    sums = 2 * 8 * adapter.n_layers * adapter.d_model**2
    return loaded + kept + sums + max(runner.budget.memory, 4 * longest * runner.budget.token_bytes)


def duration(seconds: float) -> str:
    """Writes a time in the one unit that suits it."""
    if seconds < 100:
        return f"{seconds:.0f} s"
    if seconds < 6000:
        return f"{seconds / 60:.0f} min"
    return f"{seconds / 3600:.1f} h"


def up_to_date(worker: Worker) -> set[str]:
    """Names the steps whose results in the study's folder still answer its settings."""
    manifest, changed = open_manifest(worker.folder, worker.briefing)
    done = {name for name, entry in manifest["analyses"].items() if entry["status"] == "done"}
    return done - affected_by(changed) - corrected_since(manifest["analyses"])


def costs_left(steps: Sequence[Step], done: Collection[str], load: Load) -> dict[str, float]:
    """Prices the steps that are not done. Records that several share are paid for by the first to run."""
    waiting = [step for step in steps if step.name not in done]
    made, costs = {step.shares for step in STEPS.values() if step.name in done}, {}
    for step in waiting:
        costs[step.name] = step.cost(load)
        if not costs[step.name] and step.shares and step.shares not in made:
            usual_payer = next(other for other in STEPS.values() if other.shares == step.shares)
            costs[step.name] = usual_payer.cost(load)
        made.add(step.shares)
    return costs


def forecast(worker: Worker, steps: Sequence[Step]) -> str:
    """Writes a line for each step with the time that it will take, and then the totals."""
    load = load_of(worker, _rates(worker), cache(partial(_share_swept, worker)))
    longest = max(_lookup_lengths(worker) + _question_lengths(worker, table_questions(worker.context)))
    left = costs_left(steps, up_to_date(worker), load)
    lines = []
    for step in steps:
        time_left = duration(left[step.name]) if step.name in left else "done"
        lines.append(f"{step.name:<30}{time_left:>8}  {step.title}")
    place = "of memory" if worker.runner.adapter.device.type == "cpu" else "on the GPU"
    return "\n".join(lines) + (
        f"\n\nAbout {duration(sum(left.values()))} for {len(left)} analyses in one process, and "
        f"{_bytes(worker, load, longest) / 1e9:.1f} GB {place}. Records that are already there make it less."
    )
