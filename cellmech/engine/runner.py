"""The scheduling of runs: packed into rows where that is known to be exact, and one by one otherwise."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from itertools import chain, takewhile

import torch
from jaxtyping import Float
from torch import Tensor

from cellmech.engine.backends.adapter import Model, NotPackable
from cellmech.engine.backends.models import adapter_for, encoder_for
from cellmech.engine.budget import Budget, OutOfMemoryError
from cellmech.engine.checking import cannot_be_packed, packing_problem
from cellmech.engine.keeping import CleanRuns
from cellmech.engine.packing.branches import Branch, within_budget
from cellmech.engine.packing.packed import PackedPass
from cellmech.engine.plain import PlainPatterns, run_plainly
from cellmech.engine.sites import SITES
from cellmech.engine.trace import EVERYTHING, Keep, Run, Trace, kept_sites, next_logits
from cellmech.errors import CellmechWarning, InputError
from cellmech.tasks.tokens import Encoder, Tokens

KEPT_PREFIXES = 16

# The tokens that runs begin with, the id of the edits that are in force on them, and what is kept of them.
Prefix = tuple[tuple[int, ...], int, Keep]


def _sites_to_check(traces: Sequence[Trace]) -> set[str]:
    """Name the sites that are edited, or kept by a hook. Routing and the other kept sites have checks as readouts."""
    edited = {edit.site for trace in traces for edit in trace.edits if SITES[edit.site].hook}
    kept = kept_sites(frozenset().union(*(trace.keep for trace in traces)))
    return edited | {site for site in kept if SITES[site].is_within_block}


def _refuse_edits_past_the_end(trace: Trace) -> None:
    for edit in trace.edits:
        if edit.last >= len(trace) + trace.room:
            raise InputError(f"An edit of {edit.site} at position {edit.last} lies past the run's {len(trace)} tokens.")


class Runner:
    """A runner makes a model's runs, within a `Budget` of `memory` bytes.

    `kept` holds clean runs for as long as the runner lives, for later analyses to share. A runner that is
    given it also keeps a faster copy of the experts, if the machine has room.
    """

    def __init__(
        self, model: Model, memory: int | None = None, kept: CleanRuns | None = None, packed: bool = True
    ) -> None:
        self.adapter = adapter_for(model)
        self.budget = Budget(self.adapter, memory)
        self.kept, self.packed = kept or CleanRuns(0), packed
        self.adapter.copy_experts = kept is not None and self.budget.has_room_to_copy_experts()
        self._prefixes: dict[Prefix, Trace] = {}
        self._patterns = PlainPatterns(self.budget)
        self._watcher: Callable[[float], None] = lambda tokens: None
        if packed and self.adapter.has_hooks():
            self._fall_back("the model has hooks of yours attached")

    @cached_property
    def encoder(self) -> Encoder:
        """This is made on first use, since runs of raw tokens need no tokenizer."""
        return encoder_for(self.adapter.model)

    def _fall_back(self, reason: str) -> None:
        self.packed = False
        warnings.warn(f"Using one slow pass for each run, because {reason}.", CellmechWarning, stacklevel=2)

    @contextmanager
    def watched_by(self, watcher: Callable[[float], None]) -> Iterator[None]:
        """Within the block, tell `watcher` the work of each pass, in tokens that go through every layer."""
        before, self._watcher = self._watcher, watcher
        try:
            yield
        finally:
            self._watcher = before

    def free_memory(self) -> bool:
        """Halve the budget, drop the clean runs kept in memory, and say whether there were any."""
        self.budget.halve()
        self._prefixes = {}
        return self.kept.free_memory()

    def check(self, tokens: Sequence[int], sites: Iterable[str] = ()) -> None:
        """Stop packing, with a warning, if the model fails the check on first use with these tokens and sites."""
        if self.packed and (problem := packing_problem(self.adapter, tokens, sites)):
            self._fall_back(problem)

    @torch.no_grad()
    def run(self, runs: Sequence[Run], room: int = 0) -> list[Trace]:
        """Make the runs and return their traces, which have space for `room` more tokens."""
        return self._run(runs, room)

    def stream(self, runs: Iterable[Run]) -> Iterator[Trace]:
        """Make any number of runs and yield their traces in order, taking up only about one row's worth at a time."""
        return chain.from_iterable(self.rows(runs))

    def rows(self, runs: Iterable[Run]) -> Iterator[list[Trace]]:
        """Make any number of runs in order, and yield the traces of each row as soon as it is done.

        A row starts at the lowest layer that any of its runs edits, so runs are best given in order of layer.
        """
        waiting: list[Run] = []
        tokens = kept_bytes = 0
        for run in runs:
            branch = Branch.of(self.adapter, run)
            own_tokens, own_bytes = len(branch), self.budget.kept_bytes(branch.trace)
            tokens, kept_bytes = tokens + own_tokens, kept_bytes + own_bytes
            if waiting and not (self.packed and self.budget.fits_a_row(tokens, kept_bytes)):
                yield self.run(waiting)
                waiting, tokens, kept_bytes = [], own_tokens, own_bytes
            waiting.append(run)
        yield self.run(waiting)

    def _run(
        self, runs: Sequence[Run], room: int = 0, then: Callable[[list[Trace]], list[Run]] = lambda traces: []
    ) -> list[Trace]:
        """Make the runs, and those that `then` bases on their traces.

        All of them go into one row with their shared beginnings where they fit, so the weights are read once.
        """
        prefixes = dict(self._prefixes)
        based, beginnings = self._with_prefixes(runs, prefixes) if self.packed else (runs, [])
        branches = [Branch.of(self.adapter, run, room) for run in based]
        following = then([branch.trace for branch in branches])
        branches += [Branch.of(self.adapter, run) for run in following]
        traces = [branch.trace for branch in branches]
        for trace in traces:
            _refuse_edits_past_the_end(trace)
        if traces:
            self.check(max((trace.tokens for trace in traces), key=len), _sites_to_check(traces))
        self._execute(beginnings + branches)
        self._prefixes = dict(list(prefixes.items())[-KEPT_PREFIXES:])
        return traces

    def _with_prefixes(self, runs: Sequence[Run], prefixes: dict[Prefix, Trace]) -> tuple[list[Run], list[Branch]]:
        """Give each run that has no base its shared beginning, computed once under the run's own edits.
        Those that are new are added to `prefixes`, and are still to be run.
        """
        based, new, regime = [], [], self.adapter.rotation_regime
        for run in runs:
            if run.base is None and run.shared and regime(run.shared) == regime(len(run.tokens)):
                edits = run.edits if any(edit.first < run.shared for edit in run.edits) else ()
                # The trace holds its edits, so their id cannot pass to another object meanwhile.
                key = tuple(run.tokens[: run.shared]), id(edits), EVERYTHING | run.keep
                if key not in prefixes:
                    new.append(Branch.of(self.adapter, Run(key[0], edits, keep=key[2])))
                    prefixes[key] = new[-1].trace
                run = replace(run, base=prefixes[key])
            based.append(run)
        return based, new

    def _execute(self, branches: Sequence[Branch]) -> None:
        """Fill the branches' traces a row at a time, and by plain passes from the first row that cannot be packed."""
        waiting = sorted(branches, key=lambda branch: (branch.regime, branch.layer))
        while waiting and self.packed:
            batch = self._next_row(waiting)
            try:
                PackedPass(self.adapter, batch).run()
            except NotPackable as reason:
                self._fall_back(cannot_be_packed(reason))
            except torch.OutOfMemoryError:
                if len(batch) == 1:
                    raise OutOfMemoryError from None
                self.budget.halve_row(sum(map(len, batch)))
            else:
                waiting = waiting[len(batch) :]
                self._watcher(sum(len(branch) * (1 - branch.layer / self.adapter.n_layers) for branch in batch))
        for branch in waiting:
            run_plainly(branch.trace, self._patterns)
            self._watcher(len(branch.trace))

    def _next_row(self, waiting: Sequence[Branch]) -> list[Branch]:
        fitting = next(within_budget(waiting, self.budget.row_tokens))
        return list(takewhile(lambda branch: branch.regime == fitting[0].regime, fitting))

    @torch.no_grad()
    def read(self, prompts: Sequence[Tokens], variants: Sequence[Tokens] = (), keep: Keep = EVERYTHING) -> list[Trace]:
        """Return unedited runs that keep at least `keep`. Treat them as read-only, since they may be shared.

        `variants` has a prompt that begins like each of `prompts`, and their runs follow in the list.
        """
        traces = {}
        for ids in {prompt.ids for prompt in prompts}:
            if (trace := self.kept.get(ids)) and trace.covers(keep):
                traces[ids] = trace
        missing = {prompt.ids: prompt for prompt in prompts if prompt.ids not in traces}

        def varied(new: list[Trace]) -> list[Run]:
            traces.update(zip(missing, new, strict=True))
            pairs = zip(prompts, variants, strict=False)
            return [Run(variant.ids, base=traces[prompt.ids], keep=keep) for prompt, variant in pairs]

        runs = [Run(prompt.ids, keep=keep, shared=prompt.shared) for prompt in missing.values()]
        made = self._run(runs, then=varied)
        if keep == EVERYTHING:
            for trace in made[: len(missing)]:
                self.kept.add(trace)
        return [traces[prompt.ids] for prompt in prompts] + made[len(missing) :]

    @torch.no_grad()
    def logits(
        self, traces: Sequence[Trace], tokens: Sequence[Sequence[int]] | None = None
    ) -> Float[Tensor, "run choice"]:
        """Return next-token logits in float32: of each run's own few `tokens`, or of the whole vocabulary."""
        return next_logits(traces, tokens)

    def margins(self, traces: Sequence[Trace], answer: int, foil: int) -> Float[Tensor, " run"]:
        """Return each run's logit difference between two tokens."""
        logits = self.logits(traces, [(answer, foil)] * len(traces))
        return (logits[:, 0] - logits[:, 1]).cpu()

    def margins_with_gradient(self, runs: Sequence[Run], answer: int, foil: int) -> Float[Tensor, " run"]:
        """Return each run's logit difference, as a function of whatever in its edits requires a gradient."""
        branches = [Branch.of(self.adapter, run) for run in runs]
        self._execute(branches)
        logits = next_logits([branch.trace for branch in branches], [(answer, foil)] * len(runs))
        return logits[:, 0] - logits[:, 1]

    @torch.no_grad()
    def extend(self, traces: Sequence[Trace], tokens: Sequence[int]) -> None:
        """Add one token to each trace, in place, under the trace's edits."""
        branches, regime = [], self.adapter.rotation_regime
        for trace, token in zip(traces, tokens, strict=True):
            trace.tokens, trace.room = (*trace.tokens, token), trace.room - 1
            trace.answered += 1
            if regime(len(trace)) == regime(len(trace) - 1):
                branches.append(Branch(trace, trace, len(trace) - 1, 0))
            else:
                # One more token changes how all the earlier ones are rotated.
                branches.append(Branch(trace, None, 0, 0))
        self._execute(branches)
