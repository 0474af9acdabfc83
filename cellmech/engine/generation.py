"""Greedy decoding of many prompts at once, without padding."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import count
from math import inf

from cellmech.engine.runner import Runner
from cellmech.engine.trace import CACHE, Run, Trace


@dataclass
class Generation:
    """A generation holds one run's new tokens.

    `trace` covers the prompt and every new token but the last, which the model never read. `opening` is the state at
    the end of the prompt, for `Runner.logits`.
    """

    trace: Trace
    opening: Trace
    tokens: list[int] = field(default_factory=list)
    text: str = ""
    finished: bool = False


def line_ended(text: str) -> bool:
    return "\n" in text.lstrip()


def generate(
    runner: Runner, runs: Sequence[Run], limits: Sequence[int], done: Callable[[str], bool] = line_ended
) -> list[Generation]:
    """Decode greedily.

    Each run goes on until a stop token, until its text is `done`, or for its limit of new tokens. Edits stay in force
    throughout.
    """
    traces = runner.run([replace(run, keep=run.keep | CACHE) for run in runs], room=max(limits))
    return decode(runner, traces, limits, done)


def decode(
    runner: Runner, traces: Sequence[Trace], limits: Sequence[int], done: Callable[[str], bool] = line_ended
) -> list[Generation]:
    """Decode greedily from prompts already run, whose traces keep keys and values and have room for the limits."""
    ended = dict(stream(runner, [list(zip(traces, limits, strict=True))], done))
    return [ended[number] for number in range(len(traces))]


def stream(
    runner: Runner,
    groups: Iterable[Sequence[tuple[Trace, int]]],
    done: Callable[[str], bool] = line_ended,
    memory: float = inf,
) -> Iterator[tuple[int, Generation]]:
    """Yield each generation as it ends, numbered in order of arrival.

    The next group of traces and their limits is taken whenever those still going hold less than `memory` bytes. A
    step reads every weight however few runs it serves, so long responses are better carried along with newcomers than
    waited for.
    """
    stops, waiting, numbers = runner.adapter.stop_tokens, iter(groups), count()
    going: dict[int, tuple[Generation, int]] = {}
    while True:
        while sum(one.trace.nbytes for one, _ in going.values()) < memory and (group := next(waiting, None)):
            for trace, limit in group:
                going[next(numbers)] = Generation(trace, opening=replace(trace, buffers={})), limit
        if not going:
            return
        chosen = runner.logits([generation.trace for generation, _ in going.values()]).argmax(-1).tolist()
        for (number, (generation, limit)), token in zip(list(going.items()), chosen, strict=True):
            generation.tokens.append(token)
            written = generation.tokens[:-1] if token in stops else generation.tokens
            generation.text = runner.encoder.decode(written)
            generation.finished = token in stops or done(generation.text)
            if generation.finished or len(generation.tokens) >= limit:
                yield number, going.pop(number)[0]
        runner.extend([one.trace for one, _ in going.values()], [one.tokens[-1] for one, _ in going.values()])
