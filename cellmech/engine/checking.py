"""The check on first use: packed runs of a model are trusted only after some have matched plain ones."""

from collections.abc import Sequence
from typing import NamedTuple
from weakref import WeakKeyDictionary

import torch

from cellmech.engine.backends.adapter import Adapter, Model, NotPackable
from cellmech.engine.edits import edit_residual, fill_heads
from cellmech.engine.packing.packed import Branch, PackedPass
from cellmech.engine.plain import run_plainly
from cellmech.engine.trace import CACHE, Run, Trace, next_logits

# A check on fewer tokens than this is repeated on longer prompts, whatever the model.
TELLING_CHECK = 64
# As a share of the logits' spread. Half precision can flip an expert, which moves logits far more than rounding does.
TOLERANCE = {torch.float64: 1e-3, torch.float32: 1e-3, torch.float16: 0.1, torch.bfloat16: 0.25}


class _Finding(NamedTuple):
    """A finding has the length of the longest prompt checked, and the problem if there was one."""

    length: int = 0
    problem: str = ""


_findings: WeakKeyDictionary[Model, dict[tuple[object, ...], _Finding]] = WeakKeyDictionary()


@torch.no_grad()
def packing_problem(adapter: Adapter, tokens: Sequence[int]) -> str:
    """Say why this model's runs cannot be packed, or return an empty string if they can.

    Packed and plain runs of `tokens` are compared, unless an earlier comparison answers for them. Findings are
    remembered for as long as the model lives, for each dtype, device and processing of its weights.
    """
    known = _findings.setdefault(adapter.model, {})
    state = adapter.dtype, adapter.device, getattr(adapter.model, "compatibility_mode", 0)
    finding = known.get(state, _Finding())
    if not _answers_for(finding, adapter, len(tokens)):
        finding = known[state] = _Finding(len(tokens), _compare_with_plain(adapter, tokens))
    return finding.problem


def _answers_for(finding: _Finding, adapter: Adapter, length: int) -> bool:
    """Say whether a finding holds for a prompt of this length too.

    A plain pass is dense, so repeating the check on a long prompt takes minutes. It is repeated on the first prompt
    past one of the model's limits, such as its window, and as prompts double until one is well past that limit.
    """
    if finding.problem:
        return True
    unsettled = [limit for limit in adapter.length_limits if finding.length // 2 < limit < length]
    if any(finding.length <= limit for limit in unsettled):
        return False
    return length <= 2 * finding.length or (finding.length >= TELLING_CHECK and not unsettled)


def cannot_be_packed(error: Exception) -> str:
    cause = str(error).strip().partition("\n")[0]
    return f"this architecture cannot be packed ({cause})"


def _compare_with_plain(adapter: Adapter, tokens: Sequence[int]) -> str:
    try:
        traces = _packed_trials(adapter, tokens)
    except torch.OutOfMemoryError:
        raise
    except Exception as error:
        # An unknown architecture can fail in any way, and the plain loop needs nothing from it but its hooks.
        return cannot_be_packed(error)
    for packed in traces:
        plain = Trace(adapter, packed.tokens, packed.edits, frozenset())
        run_plainly(plain)
        fast, slow = next_logits([packed])[0], next_logits([plain])[0]
        # A shift of all logits changes no probability, and in bfloat16 GPT-2's shift by more than their spread.
        if (fast - slow).std() > TOLERANCE[adapter.dtype] * slow.std():
            return "packed runs of this model differ from plain ones"
    return ""


def _packed_trials(adapter: Adapter, tokens: Sequence[int]) -> list[Trace]:
    """Make two packed runs: one patches the residual stream halfway up, and one ablates heads of the last layer."""
    base = Branch.of(adapter, Run(tokens, keep=CACHE | {"residual", "z"}))
    PackedPass(adapter, [base]).run()
    if any(("z", layer) not in base.trace.buffers for layer in range(adapter.n_layers)):
        raise NotPackable("its heads' outputs cannot be reached")
    layer, middle = adapter.n_layers // 2, len(tokens) // 2
    moved = edit_residual(layer, [len(tokens) - 1], base.trace["residual", layer][[middle]])
    ablated = fill_heads(adapter.n_layers - 1, range(0, adapter.n_heads, 2))
    branches = [Branch.of(adapter, Run(tokens, [edit], base.trace)) for edit in (moved, ablated)]
    PackedPass(adapter, branches).run()
    return [branch.trace for branch in branches]
