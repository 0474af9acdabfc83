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

    A plain pass is dense and unembeds every token, so repeating the check on a long prompt takes minutes.
    """
    if finding.problem or length <= 2 * finding.length:
        return True
    return finding.length >= TELLING_CHECK and adapter.same_at_any_length


def _compare_with_plain(adapter: Adapter, tokens: Sequence[int]) -> str:
    try:
        traces = _packed_trials(adapter, tokens)
    except (NotPackable, AttributeError, TypeError, KeyError) as error:
        return f"this architecture cannot be packed ({error})"
    for packed in traces:
        plain = Trace(adapter, packed.tokens, packed.edits, frozenset())
        run_plainly(plain)
        fast, slow = next_logits([packed])[0], next_logits([plain])[0]
        if (fast - slow).square().mean().sqrt() > TOLERANCE[adapter.dtype] * slow.std():
            return "packed runs of this model differ from plain ones"
    return ""


def _packed_trials(adapter: Adapter, tokens: Sequence[int]) -> list[Trace]:
    """Make two packed runs: one patches the residual stream halfway up, and one ablates heads of the last layer."""
    base = Branch.of(adapter, Run(tokens, keep=CACHE | {"residual"}))
    PackedPass(adapter, [base]).run()
    layer, middle = adapter.n_layers // 2, len(tokens) // 2
    moved = edit_residual(layer, [len(tokens) - 1], base.trace["residual", layer][[middle]])
    ablated = fill_heads(adapter.n_layers - 1, range(0, adapter.n_heads, 2))
    branches = [Branch.of(adapter, Run(tokens, [edit], base.trace)) for edit in (moved, ablated)]
    PackedPass(adapter, branches).run()
    return [branch.trace for branch in branches]
