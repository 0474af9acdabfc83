"""What a study will cost: each step's work, counted in forward passes, at this machine's measured rate."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from statistics import mean

import psutil

from cellmech.engine.trace import CACHE, Run, Trace
from cellmech.study.folder import open_manifest
from cellmech.study.gaps import shares_with_gap
from cellmech.study.plan import outdated_by
from cellmech.study.settings import Settings
from cellmech.study.step import Step
from cellmech.study.steps import cell_location, closer_look
from cellmech.study.worker import Worker
from cellmech.tasks.questions import pose

# Tokens from the asked names to the prompt's end, and in a lookup's answer.
QUESTION_TOKENS, ANSWER_TOKENS = 14, 5
# A guess at a circuit's share of the heads, which is known only afterwards: Granite's two have 0.29 and 0.48.
CIRCUIT_SHARE = 0.4


@dataclass(frozen=True)
class Rates:
    """Seconds for a token of a typical prompt, and for one decode step of a whole batch."""

    token: float
    step: float


@dataclass(frozen=True)
class Load:
    """The sizes on which costs depend. Lengths are in tokens; a lookup's leaves out the shared demonstration."""

    settings: Settings
    rates: Rates
    layers: int
    heads: int
    lookup: float
    batch_tokens: float
    reread: float
    """The share of clean runs that are too many to keep."""
    questions: int
    question: float
    maths: int
    experts: bool

    def lookups(self, count: float, passes: float, answers: float = 0) -> float:
        """`answers` is how many generations each lookup has."""
        batch = max(1.0, self.batch_tokens / self.lookup / (1 + answers / 4))
        decoding = ANSWER_TOKENS * (self.rates.step / batch + answers * self.rates.token) * bool(answers)
        return count * (passes * self.lookup * self.rates.token + decoding)

    def asking(self, count: float, length: float, passes: float, tokens: float, answers: float = 1) -> float:
        batch = min(max(count, 1), max(1.0, self.batch_tokens / (length + tokens) / answers))
        return count * ((passes * length + 2 * tokens * answers) * self.rates.token + tokens * self.rates.step / batch)


def _lookup_costs(load: Load, with_gap: Mapping[str, float]) -> dict[str, float]:
    s, again, depth = load.settings, load.reread, load.layers / 2
    n, sets, swaps = s.tables, 1 + s.controls, min(s.tables, s.swap_pairs or s.tables)
    tail, heads = QUESTION_TOKENS / load.lookup, load.layers * load.heads
    swap_map = depth * (1.7 if s.quick else 6)
    wide = max(1.0, cell_location.STEERING_COLUMNS / mean(s.columns))
    steered = cell_location.steering_tables(s)
    costs = {
        "accuracy": load.lookups(n * (1 if s.files else 2), 1, 1),
        "binding": load.lookups(n, again + 0.1),
        "coordinate-heads": load.lookups(n, again + 0.5),
        "multi-column-interaction": load.lookups(n, 1.6),
        "multi-column-overlap": 0,
        "multi-row-overlap": load.lookups(n / 2, 1.1),
        "multi-row-ablation": load.lookups(n / 2, 1.1 * (1 + sets), 3 * (1 + sets)),
        "probes-markdown": load.lookups(n, again + 0.4),
        "probes-csv": load.lookups(n, 1.3),
        "probes-html": load.lookups(n, 3),
        "mover-heads": load.lookups(n, again + tail + 0.7 * heads / load.lookup),
        "noise": load.lookups(n, again + 2.2, 5),
        "given-ablation": load.lookups(n, 3 + 3 * sets, 1 + 3 * sets),
        "column-index-heads": load.lookups(n, again + 0.2),
        "steering-vectors": load.lookups(n if s.quick else cell_location.STEERING_FIT_TABLES, 0.3),
        "steering": load.lookups(steered, wide * (6 if s.quick else 25), 14 if s.quick else 60),
    }
    for axis in ("row", "column"):
        fills = 1 if s.quick and axis == "column" else 3
        costs |= {
            f"{axis}-alignment-heads": 0,
            f"{axis}-index-cell-heads": 0,
            f"{axis}-index-patching": load.lookups(n / 2, again + 1 + 0.8 * sets),
            f"{axis}-ablation": load.lookups(n / 2, fills * (again + sets), 1 + fills * sets),
            f"stages-{axis}-question": load.lookups(swaps if s.quick else n, again + 3 * depth * tail),
        }
        sweeps = {
            f"stages-{axis}-swap": (swaps, swap_map),
            f"stages-{axis}-question-first": (swaps, 1.5 * swap_map),
            f"{axis}-sufficiency": (min(n / 2, swaps), 1 + 2 * sets),
            f"{axis}-circuit": (swaps, 33 + 5 * sets + 0.6 * CIRCUIT_SHARE * heads),
        }
        for name, (pairs, passes) in sweeps.items():
            costs[name] = load.lookups(pairs, 2 + with_gap.get(name, 1) * passes)
    return costs | {"row-index-heads": 0}


def _question_costs(load: Load) -> dict[str, float]:
    """Responses are taken to use half of their token limit."""
    s, length = load.settings, load.question
    short, long = (limit / 2 for limit in closer_look.limits(s))
    thinned = closer_look.thinned_size(load.questions, s)
    needles, sentences = closer_look.needle_sizes(s)
    shared = ("attention-dynamics", "attention-answers", "table-heads", "retrieval-overlap", "table-experts")
    return dict.fromkeys(shared, 0.0) | {
        "retrieval-heads": load.asking(needles, 12 * sentences + 60, 1, 0),
        "chain-of-thought": load.asking(load.questions, length, 1.5, short + long),
        "attention-case": 0,
        "effective-depth": load.asking(load.maths, 130, 1, long),
        "table-formats": load.asking(thinned, 2 * length, 1.2, short),
        "expert-rerouting": load.asking(min(thinned, load.questions / 2), length, 3 + 2 * (not s.quick), short, 4)
        * load.experts,
        "table-masking": load.asking(thinned, length, 3.8, short, 5),
    }


def _seconds(work: Callable[[], object]) -> float:
    """The faster of two tries, since the first compiles kernels."""
    times = []
    for _ in range(2):
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    return min(times)


def _measure(worker: Worker) -> tuple[Load, int]:
    """The load, and the length of the longest prompt."""
    runner, context = worker.runner, worker.context
    tokenizer, sample = runner.encoder.tokenizer, context.examples[:200]
    lengths = sorted(len(tokenizer(str(example.prompt))["input_ids"]) for example in sample)
    shared = len(tokenizer(sample[0].prompt.part("demonstration"))["input_ids"])
    questions = closer_look.table_questions(context)
    asked = [len(tokenizer(str(pose(one, context.settings.format).prompt))["input_ids"]) for one in questions[:200]]
    # Time is spent where the tokens are, so the typical prompt is longer than the mean one.
    typical = min(runner.adapter.model.cfg.n_ctx - 3, round(sum(n * n for n in lengths) / sum(lengths)))
    ids = (tokenizer(" ".join(example.prompt for example in sample[:8]))["input_ids"] * 8)[:typical]
    runs = [Run(ids, keep=CACHE)] * max(1, min(runner.row_tokens // typical, 32))
    traces: list[Trace] = []

    def read() -> None:
        traces[:] = runner.run(runs, room=2)
        runner.logits(traces).cpu()

    def step() -> None:
        runner.extend(traces, ids[-len(traces) :])
        runner.logits(traces).cpu()

    rates, bytes_each = Rates(_seconds(read) / (len(runs) * typical), _seconds(step)), runner.token_bytes
    kept = runner.kept.memory + runner.kept.disk
    load = Load(
        context.settings,
        rates,
        runner.adapter.n_layers,
        runner.adapter.n_heads,
        lookup=mean(lengths) - shared,
        batch_tokens=runner.batch_bytes / bytes_each,
        reread=max(0.0, 1 - kept / (len(context.examples) * mean(lengths) * bytes_each)),
        questions=len(questions),
        question=mean(asked),
        maths=len(closer_look.benchmark_sample(context.settings, maths=True)),
        experts=runner.adapter.experts is not None,
    )
    return load, max(*lengths, *asked)


def _bytes(worker: Worker, load: Load, longest: int) -> float:
    """What is loaded, the clean runs kept, the probes' sums, and a batch or else one long example in HTML."""
    runner, adapter = worker.runner, worker.runner.adapter
    loaded = psutil.Process().memory_info().rss if adapter.device.type == "cpu" else runner.weight_bytes
    kept = min(runner.kept.memory, 6 * load.settings.tables * load.lookup * runner.token_bytes)
    sums = 2 * 8 * adapter.n_layers * adapter.d_model**2
    return loaded + kept + sums + max(runner.memory, 4 * longest * runner.token_bytes)


def _duration(seconds: float) -> str:
    return (
        f"{seconds:.0f} s"
        if seconds < 100
        else f"{seconds / 60:.0f} min"
        if seconds < 6000
        else f"{seconds / 3600:.1f} h"
    )


def forecast(worker: Worker, steps: Sequence[Step]) -> str:
    """A line for each step, and the totals. A step with no formula here counts as one pass over each table."""
    manifest, changed = open_manifest(worker.folder, worker.briefing)
    done = {name for name, entry in manifest["analyses"].items() if entry["status"] == "done"} - outdated_by(changed)
    if "swap_pairs" in changed:
        done -= {step.name for step in steps if step.name.startswith(("stages", "steering")) or "circuit" in step.name}
    load, longest = _measure(worker)
    # The quick preset's sweeps are too small to be worth a sample.
    with_gap = {} if load.settings.quick else shares_with_gap(worker, {step.name for step in steps} - done)
    costs = _lookup_costs(load, with_gap) | _question_costs(load)
    left = {s.name: costs.get(s.name, load.lookups(load.settings.tables, 1)) for s in steps if s.name not in done}
    lines = [f"{s.name:<30}{_duration(left[s.name]) if s.name in left else 'done':>8}  {s.title}" for s in steps]
    place = "of memory" if worker.runner.adapter.device.type == "cpu" else "on the GPU"
    return "\n".join(lines) + (
        f"\n\nAbout {_duration(sum(left.values()))} for {len(left)} analyses in one process, and "
        f"{_bytes(worker, load, longest) / 1e9:.1f} GB {place}. Records that are already there make it less."
    )
