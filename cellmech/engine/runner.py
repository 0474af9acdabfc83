"""Makes runs within a memory budget: packed where that is known to be exact, and plainly otherwise."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from weakref import WeakKeyDictionary

import psutil
import torch
from jaxtyping import Float
from torch import Tensor

from cellmech.engine.backends.adapter import Model, NotPackable
from cellmech.engine.backends.models import adapter_for, encoder_for
from cellmech.engine.edits import edit_residual, fill_heads
from cellmech.engine.keeping import CleanRuns
from cellmech.engine.packing.packed import Branch, PackedPass, within_budget
from cellmech.engine.plain import run_plainly
from cellmech.engine.trace import CACHE, EVERYTHING, Run, Trace
from cellmech.errors import CellmechWarning, InputError, ModelError
from cellmech.tasks.tokens import Tokens

# A pass reads every weight, and costs a CPU about the same for one token as for thirty, so batches must be large.
CPU_MEMORY = 5 << 29
# Past this a CPU gains nothing from a longer row, and its caches lose.
CPU_ROW_TOKENS = 1536
KEPT_PREFIXES = 16
# A check on fewer tokens than this is repeated on longer prompts, whatever the model.
TELLING_CHECK = 64
# A block's temporaries for one token, in float32 vectors of the model's width: generous for MoE.
WORKING_VECTORS = 48
# Of the logits' spread. Half precision can flip an expert, which moves logits far more than rounding does.
TOLERANCE = {torch.float64: 1e-3, torch.float32: 1e-3, torch.float16: 0.1, torch.bfloat16: 0.25}

Prefix = tuple[tuple[int, ...], int]

# For each model and setting: the longest prompt checked, and why packing failed if it did.
_checked: WeakKeyDictionary[Model, dict[tuple[object, ...], tuple[int, str]]] = WeakKeyDictionary()


class OutOfMemoryError(ModelError, torch.OutOfMemoryError):
    def __str__(self) -> str:
        return "One example does not fit in the GPU's memory; use smaller tables, or --device auto."


def _free_bytes(model: Model) -> int:
    """On the fullest of the model's GPUs. What torch has reserved and does not use is free too."""
    return min(
        torch.cuda.mem_get_info(device)[0] + torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        for device in {weight.device for weight in model.parameters() if weight.is_cuda}
    )


class Runner:
    """`memory` bounds the activations held at once, in bytes, though one example is always run.
    `kept` holds clean runs for as long as the runner lives, for later analyses to share. A runner that is
    given it also keeps a faster copy of the experts, if the machine has room for it several times over.
    """

    def __init__(
        self, model: Model, memory: int | None = None, kept: CleanRuns | None = None, packed: bool = True
    ) -> None:
        self.adapter, self.encoder = adapter_for(model), encoder_for(model)
        device = self.adapter.device
        if memory is None:
            memory = _free_bytes(model) // 3 if device.type == "cuda" else CPU_MEMORY
        if memory <= 0:
            raise InputError(f"The memory budget must be a positive number of bytes; got {memory}.")
        self.memory, self.kept, self.packed = memory, kept or CleanRuns(0), packed
        self.row_tokens = max(1, memory // 2 // (4 * WORKING_VECTORS * self.adapter.d_model))
        if device.type == "cpu":
            self.row_tokens = min(self.row_tokens, CPU_ROW_TOKENS)
            self.adapter.copy_experts = bool(kept) and psutil.virtual_memory().available > 3 * self.weight_bytes
        self._prefixes: dict[Prefix, Trace] = {}
        if packed and self.adapter.has_hooks():
            self._fall_back("the model has hooks of yours attached")

    def _fall_back(self, reason: str) -> None:
        self.packed = False
        warnings.warn(f"Using one slow pass for each run, because {reason}.", CellmechWarning, stacklevel=2)

    def free_memory(self) -> bool:
        """Halve the budget and drop the clean runs that were kept. Says whether there were any."""
        self.memory, self._prefixes = max(1, self.memory // 2), {}
        return self.kept.free_memory()

    @property
    def weight_bytes(self) -> int:
        return sum(weight.nbytes for weight in self.adapter.model.parameters())

    @property
    def batch_bytes(self) -> int:
        """What the budget leaves for traces, beside one row's temporaries."""
        return max(self.memory // 2, self.memory - self.row_tokens * 4 * WORKING_VECTORS * self.adapter.d_model, 1)

    @property
    def token_bytes(self) -> int:
        """About what one token costs in a trace that keeps everything."""
        return 4 * self.adapter.n_layers * self.adapter.d_model * self.adapter.dtype.itemsize

    @torch.no_grad()
    def check(self, tokens: Sequence[int]) -> None:
        """Compare packed with plain runs of these tokens, unless this model has passed at about this length."""
        if not self.packed:
            return
        known = _checked.setdefault(self.adapter.model, {})
        setting = (
            self.adapter.dtype,
            self.adapter.device,
            getattr(self.adapter.model, "compatibility_mode", 0),
        )
        length, problem = known.get(setting, (0, ""))
        # A plain pass is dense and unembeds every token, so repeating the check on a long prompt takes minutes.
        settled = length >= TELLING_CHECK and self.adapter.same_at_any_length
        if not problem and not settled and len(tokens) > 2 * length:
            problem = self._compare(tokens)
            known[setting] = (len(tokens), problem)
        if problem:
            self._fall_back(problem)

    def _compare(self, tokens: Sequence[int]) -> str:
        adapter, middle = self.adapter, len(tokens) // 2
        try:
            base = Branch.of(adapter, Run(tokens, keep=CACHE | {"residual"}))
            PackedPass(adapter, [base]).run()
            layer = adapter.n_layers // 2
            moved = edit_residual(layer, [len(tokens) - 1], base.trace["residual", layer][[middle]])
            ablated = fill_heads(adapter.n_layers - 1, range(0, adapter.n_heads, 2))
            branches = [Branch.of(adapter, Run(tokens, [edit], base.trace)) for edit in (moved, ablated)]
            PackedPass(adapter, branches).run()
        except (NotPackable, AttributeError, TypeError, KeyError) as error:
            return f"this architecture cannot be packed ({error})"
        for branch in branches:
            plain = Trace(adapter, branch.trace.tokens, branch.trace.edits, frozenset())
            run_plainly(plain)
            fast, slow = self.logits([branch.trace])[0], self.logits([plain])[0]
            if (fast - slow).square().mean().sqrt() > TOLERANCE[adapter.dtype] * slow.std():
                return "packed runs of this model differ from plain ones"
        return ""

    @torch.no_grad()
    def run(self, runs: Sequence[Run], room: int = 0) -> list[Trace]:
        """`room` reserves space for that many more tokens in what is kept."""
        return self._run(runs, room)

    def _run(
        self, runs: Sequence[Run], room: int = 0, then: Callable[[list[Trace]], list[Run]] = lambda traces: []
    ) -> list[Trace]:
        """Shared beginnings, the runs, and those that `then` bases on them go into one row where they fit, so the
        weights are read once.
        """
        prefixes = dict(self._prefixes)
        based, beginnings = self._with_prefixes(runs, prefixes) if self.packed else (runs, [])
        branches = [Branch.of(self.adapter, run, room) for run in based]
        branches += [Branch.of(self.adapter, run) for run in then([branch.trace for branch in branches])]
        if branches:
            self.check(max((branch.trace.tokens for branch in branches), key=len))
        self._execute(beginnings + branches)
        self._prefixes = dict(list(prefixes.items())[-KEPT_PREFIXES:])
        return [branch.trace for branch in branches]

    def _with_prefixes(self, runs: Sequence[Run], prefixes: dict[Prefix, Trace]) -> tuple[list[Run], list[Branch]]:
        """Give each run that has no base its shared beginning, computed once under the run's own edits.
        Those that are new are added to `prefixes`, and are still to be run.
        """
        based, new = [], []
        for run in runs:
            if run.base is None and run.shared:
                edits = run.edits if any(edit.first < run.shared for edit in run.edits) else ()
                # The trace holds its edits, so their id cannot pass to another object meanwhile.
                key = tuple(run.tokens[: run.shared]), id(edits)
                if key not in prefixes:
                    new.append(Branch.of(self.adapter, Run(key[0], edits, keep=EVERYTHING)))
                    prefixes[key] = new[-1].trace
                run = replace(run, base=prefixes[key])
            based.append(run)
        return based, new

    def _execute(self, branches: Sequence[Branch]) -> None:
        waiting = sorted(branches, key=lambda branch: branch.layer)
        while waiting and self.packed:
            batch = next(within_budget(waiting, self.row_tokens))
            try:
                PackedPass(self.adapter, batch).run()
            except NotPackable as reason:
                self._fall_back(str(reason))
            except torch.OutOfMemoryError:
                if len(batch) == 1:
                    raise OutOfMemoryError from None
                self.row_tokens = sum(map(len, batch)) // 2
            else:
                waiting = waiting[len(batch) :]
        for branch in waiting:
            run_plainly(branch.trace)

    @torch.no_grad()
    def read(self, prompts: Sequence[Tokens], variants: Sequence[Tokens] = ()) -> list[Trace]:
        """Unedited runs that keep everything. Treat them as read-only, since they may be shared.
        `variants` has a prompt that begins like each of these, and their runs follow in the list.
        """
        traces = {ids: trace for ids in {prompt.ids for prompt in prompts} if (trace := self.kept.get(ids))}
        missing = {prompt.ids: prompt for prompt in prompts if prompt.ids not in traces}

        def varied(new: list[Trace]) -> list[Run]:
            traces.update(zip(missing, new, strict=True))
            return [Run(v.ids, (), traces[p.ids], EVERYTHING) for p, v in zip(prompts, variants, strict=False)]

        made = self._run([Run(p.ids, keep=EVERYTHING, shared=p.shared) for p in missing.values()], then=varied)
        for trace in made[: len(missing)]:
            self.kept.add(trace)
        return [traces[prompt.ids] for prompt in prompts] + made[len(missing) :]

    @torch.no_grad()
    def logits(
        self, traces: Sequence[Trace], tokens: Sequence[Sequence[int]] | None = None
    ) -> Float[Tensor, "run choice"]:
        """Next-token logits in float32: of each run's own few `tokens`, or of the whole vocabulary."""
        chosen = None if tokens is None else torch.tensor(tokens)
        given = [trace.logits for trace in traces if trace.logits is not None]
        if len(given) == len(traces):
            logits = torch.stack(given)
            logits = logits if chosen is None else logits.gather(1, chosen.to(logits.device))
        else:
            logits = self.adapter.logits(torch.stack([trace.final for trace in traces]), chosen)
        if not logits.isfinite().all():
            raise ModelError("The model's logits are not finite; try bfloat16 or float32.")
        return logits

    def margins(self, traces: Sequence[Trace], answer: int, foil: int) -> Float[Tensor, " run"]:
        """Each run's logit difference between two tokens."""
        logits = self.logits(traces, [(answer, foil)] * len(traces))
        return (logits[:, 0] - logits[:, 1]).cpu()

    def margin_with_gradient(self, run: Run, answer: int, foil: int) -> Float[Tensor, ""]:
        """One run's logit difference, as a function of whatever in its edits requires a gradient."""
        branch, tokens = Branch.of(self.adapter, run), torch.tensor([[answer, foil]])
        self._execute([branch])
        trace = branch.trace
        logits = self.adapter.logits(trace.final[None], tokens)[0] if trace.logits is None else trace.logits[tokens[0]]
        return logits[0] - logits[1]

    @torch.no_grad()
    def extend(self, traces: Sequence[Trace], tokens: Sequence[int]) -> None:
        """Add one token to each trace, in place, under the trace's edits."""
        for trace, token in zip(traces, tokens, strict=True):
            trace.tokens, trace.room = (*trace.tokens, token), trace.room - 1
        self._execute([Branch(trace, trace, len(trace) - 1, 0) for trace in traces])
