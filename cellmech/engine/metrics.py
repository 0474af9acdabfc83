"""What a patched run is scored by. Metrics have names, since records and provenance are keyed by them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from inspect import signature

import torch
from jaxtyping import Float
from torch import Tensor

from cellmech.engine.runner import Runner
from cellmech.engine.trace import Trace
from cellmech.errors import InputError
from cellmech.tasks.pairs import EncodedPair

Logits = Float[Tensor, "run vocab"]
Scores = Float[Tensor, " run"]
Scorer = Callable[[Sequence[Trace]], list[float]]


@dataclass(frozen=True)
class Metric:
    """A metric of your own. `function(logits, pair)` is given the next-token logits of some runs, as (run, vocab), and
    returns one number for each run. `pair.answer` and `pair.foil` are token ids. Results record the `name`.
    """

    name: str
    function: Callable[[Logits, EncodedPair], Scores]

    def __post_init__(self) -> None:
        if not (isinstance(self.name, str) and self.name and callable(self.function)):
            raise InputError('A metric needs a name and then a function, as in cm.Metric("entropy", function).')
        try:
            signature(self.function).bind("logits", "pair")
        except (TypeError, ValueError):
            raise InputError(f"The metric {self.name!r} needs two arguments; write it as f(logits, pair).") from None


def _checked(metric: Metric, logits: Logits, pair: EncodedPair) -> Scores:
    scores = metric.function(logits, pair)
    if not isinstance(scores, Tensor) or scores.shape != (len(logits),):
        found = f"the shape {tuple(scores.shape)}" if isinstance(scores, Tensor) else f"type {type(scores).__name__}"
        raise InputError(
            f"The metric {metric.name!r} returned {found} for logits of the shape {tuple(logits.shape)}; "
            f"return a tensor of the shape {(len(logits),)}, with one number for each run."
        )
    if not scores.isfinite().all():
        raise InputError(f"The metric {metric.name!r} returned NaN or infinity; make it finite for any logits.")
    return scores.double()


def _log_probabilities(runner: Runner, traces: Sequence[Trace]) -> Logits:
    return runner.logits(traces).log_softmax(-1)


def _logit_diff(runner: Runner, pair: EncodedPair, clean: Trace) -> Scorer:
    return lambda traces: runner.margins(traces, pair.answer, pair.foil).tolist()


def _log_prob(runner: Runner, pair: EncodedPair, clean: Trace) -> Scorer:
    return lambda traces: _log_probabilities(runner, traces)[:, pair.answer].tolist()


def _kl(runner: Runner, pair: EncodedPair, clean: Trace) -> Scorer:
    """Score a run by KL(clean || run), in nats."""
    target = _log_probabilities(runner, [clean])
    return lambda traces: (target.exp() * (target - _log_probabilities(runner, traces))).sum(-1).tolist()


_BUILT_IN = {"logit-diff": _logit_diff, "log-prob": _log_prob, "kl": _kl}


def metric_name(metric: str | Metric) -> str:
    """Name a metric. An unknown one is refused, and so is a user's own that would pass for a built-in one."""
    if isinstance(metric, Metric):
        if metric.name in _BUILT_IN:
            raise InputError(f"{metric.name!r} names a built-in metric; give your own another name.")
        return metric.name
    if not isinstance(metric, str) or metric not in _BUILT_IN:
        choices = ", ".join(_BUILT_IN)
        raise InputError(f"metric cannot be {metric!r}. Choose from {choices}, or give a cm.Metric(name, function).")
    return metric


def scorer(runner: Runner, metric: str | Metric, pair: EncodedPair, clean: Trace) -> Scorer:
    """Make the function that scores runs of one pair, whose clean run is `clean`."""
    if not isinstance(metric, Metric):
        return _BUILT_IN[metric_name(metric)](runner, pair, clean)

    @torch.no_grad()
    def score(traces: Sequence[Trace]) -> list[float]:
        return _checked(metric, runner.logits(traces), pair).tolist()

    return score
