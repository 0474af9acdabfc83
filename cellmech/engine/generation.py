"""Greedy decoding of many prompts at once, without padding."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from cellmech.engine.runner import Runner
from cellmech.engine.trace import CACHE, Run, Trace


@dataclass
class Generation:
    """`trace` covers the prompt and every new token but the last, which the model never read.
    `opening` is the state at the end of the prompt, for `Runner.logits`.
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
    """Each run goes on until a stop token, until its text is `done`, or for its limit of new tokens.
    Edits stay in force throughout.
    """
    traces = runner.run([replace(run, keep=run.keep | CACHE) for run in runs], room=max(limits))
    return decode(runner, traces, limits, done)


def decode(
    runner: Runner, traces: Sequence[Trace], limits: Sequence[int], done: Callable[[str], bool] = line_ended
) -> list[Generation]:
    """The same from prompts already run, whose traces keep keys and values and have room for the limits."""
    stops = runner.adapter.stop_tokens
    generations = [Generation(trace, replace(trace, buffers={})) for trace in traces]
    going = list(zip(generations, limits, strict=True))
    while going:
        chosen = runner.logits([generation.trace for generation, _ in going]).argmax(-1).tolist()
        for (generation, _), token in zip(going, chosen, strict=True):
            generation.tokens.append(token)
            generation.text = runner.encoder.decode(generation.tokens[: -1 if token in stops else None])
            generation.finished = token in stops or done(generation.text)
        going = [(one, limit) for one, limit in going if not one.finished and len(one.tokens) < limit]
        runner.extend([one.trace for one, _ in going], [one.tokens[-1] for one, _ in going])
    return generations
