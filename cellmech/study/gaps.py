"""How many of a study's pairs will be swept. One without a gap is dropped after two passes, and on a model that
cannot do the task that is most of them.
"""

from cellmech.analyses.pairs.sweeping import MIN_GAP
from cellmech.engine.trace import Run
from cellmech.errors import NoExamplesError
from cellmech.study.worker import Worker
from cellmech.tasks.axes import Axis
from cellmech.tasks.counterfactuals import Protocol, make_pairs
from cellmech.tasks.pairs import Pair

SAMPLE = 16


def _has_gap(worker: Worker, pair: Pair) -> bool:
    runner = worker.runner
    encoded = pair.encode(runner.encoder)
    traces = runner.run([Run(encoded.clean.ids), Run(encoded.corrupt.ids)])
    clean, corrupt = runner.margins(traces, encoded.answer, encoded.foil)
    return bool(clean - corrupt >= MIN_GAP)


def share_with_gap(worker: Worker, axis: Axis, protocol: Protocol) -> float:
    """Estimates the share of a study's pairs of one kind that have a gap, from the first few."""
    settings = worker.context.settings
    examples = worker.context.examples[: settings.swap_pairs]
    sample = examples[:SAMPLE]
    try:
        pairs = make_pairs(worker.runner.encoder, sample, axis, protocol, settings.seed)
    except NoExamplesError:
        return 0.0
    found = sum(_has_gap(worker, pair) for pair in pairs)
    # Jeffreys's estimate for the rest, since none in a sample does not mean none at all.
    return (found + (len(examples) - len(sample)) * (found + 0.5) / (len(sample) + 1)) / len(examples)
