"""What a study will cost: each step's work, counted in forward passes, at this machine's measured rate."""

import time
from collections.abc import Callable, Sequence
from functools import cache, partial
from statistics import mean

import psutil

from cellmech.engine.trace import CACHE, Run, Trace
from cellmech.study.costs import Load, Rates
from cellmech.study.folder import open_manifest
from cellmech.study.gaps import share_with_gap
from cellmech.study.plan import affected_by, corrected_since
from cellmech.study.questions import benchmark_sample, table_questions
from cellmech.study.step import Step
from cellmech.study.worker import Worker
from cellmech.tasks.axes import Axis
from cellmech.tasks.counterfactuals import Protocol
from cellmech.tasks.questions import pose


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


def _measure(worker: Worker) -> tuple[Load, int]:
    """Measures the load, and the length of the longest prompt."""
    runner, context = worker.runner, worker.context
    tokenizer, sample = runner.encoder.tokenizer, context.examples[:200]
    lengths = sorted(len(tokenizer(str(example.prompt))["input_ids"]) for example in sample)
    shared = len(tokenizer(sample[0].prompt.part("demonstration"))["input_ids"])
    questions = table_questions(context)
    asked = [len(tokenizer(str(pose(one, context.settings.format).prompt))["input_ids"]) for one in questions[:200]]
    # Time is spent where the tokens are, so the typical prompt is longer than the mean one.
    typical = min(runner.adapter.model.cfg.n_ctx - 3, round(sum(n * n for n in lengths) / sum(lengths)))
    ids = (tokenizer(" ".join(example.prompt for example in sample[:8]))["input_ids"] * 8)[:typical]
    runs = [Run(ids, keep=CACHE)] * max(1, min(runner.budget.row_tokens // typical, 32))
    traces: list[Trace] = []

    def read() -> None:
        traces[:] = runner.run(runs, room=2)
        runner.logits(traces).cpu()

    def step() -> None:
        runner.extend(traces, ids[-len(traces) :])
        runner.logits(traces).cpu()

    rates, bytes_each = Rates(_seconds(read) / (len(runs) * typical), _seconds(step)), runner.budget.token_bytes
    kept = runner.kept.memory + runner.kept.disk
    load = Load(
        context.settings,
        rates,
        runner.adapter.n_layers,
        runner.adapter.n_heads,
        lookup=mean(lengths) - shared,
        batch_tokens=runner.budget.batch_bytes / bytes_each,
        reread=max(0.0, 1 - kept / (len(context.examples) * mean(lengths) * bytes_each)),
        questions=len(questions),
        question=mean(asked),
        maths=len(benchmark_sample(context.settings, maths=True)),
        experts=runner.adapter.experts is not None,
        share_with_gap=cache(partial(_share_swept, worker)),
    )
    return load, max(*lengths, *asked)


def _bytes(worker: Worker, load: Load, longest: int) -> float:
    """Adds up what is loaded, the clean runs kept, the probes' sums, and a batch or else one long HTML example."""
    runner, adapter = worker.runner, worker.runner.adapter
    loaded = psutil.Process().memory_info().rss if adapter.device.type == "cpu" else runner.budget.weight_bytes
    kept = min(runner.kept.memory, 6 * load.settings.tables * load.lookup * runner.budget.token_bytes)
    sums = 2 * 8 * adapter.n_layers * adapter.d_model**2
    return loaded + kept + sums + max(runner.budget.memory, 4 * longest * runner.budget.token_bytes)


def _duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.0f} s"
    if seconds < 6000:
        return f"{seconds / 60:.0f} min"
    return f"{seconds / 3600:.1f} h"


def forecast(worker: Worker, steps: Sequence[Step]) -> str:
    """Writes a line for each step with the time that it will take, and then the totals."""
    manifest, changed = open_manifest(worker.folder, worker.briefing)
    done = {name for name, entry in manifest["analyses"].items() if entry["status"] == "done"}
    done -= affected_by(changed) | corrected_since(manifest["analyses"])
    load, longest = _measure(worker)
    left = {step.name: step.cost(load) for step in steps if step.name not in done}
    lines = []
    for step in steps:
        time_left = _duration(left[step.name]) if step.name in left else "done"
        lines.append(f"{step.name:<30}{time_left:>8}  {step.title}")
    place = "of memory" if worker.runner.adapter.device.type == "cpu" else "on the GPU"
    return "\n".join(lines) + (
        f"\n\nAbout {_duration(sum(left.values()))} for {len(left)} analyses in one process, and "
        f"{_bytes(worker, load, longest) / 1e9:.1f} GB {place}. Records that are already there make it less."
    )
