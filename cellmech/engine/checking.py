"""The check on first use: packed runs of a model are trusted only after some have matched plain ones."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import NamedTuple
from weakref import WeakKeyDictionary

import torch

from cellmech.engine.backends.adapter import Adapter, Model, NotPackable
from cellmech.engine.edits import Edit, edit_residual, fill_heads, replace
from cellmech.engine.packing.branches import Branch
from cellmech.engine.packing.packed import PackedPass
from cellmech.engine.plain import run_plainly
from cellmech.engine.sites import SITES, Part
from cellmech.engine.trace import CACHE, Keep, Run, Trace, next_logits

# A check on fewer tokens than this is repeated on longer prompts, whatever the model.
TELLING_CHECK = 64
# As a share of the logits' spread. Half precision can flip an expert, which moves logits far more than rounding does.
TOLERANCE = {torch.float64: 1e-3, torch.float32: 1e-3, torch.float16: 0.1, torch.bfloat16: 0.25}
# A site is checked on this many tokens, and the two passes may differ by this share of what its edit does.
SITE_TOKENS, SITE_TOLERANCE = 16, 0.1


class _Finding(NamedTuple):
    """A finding has the length of the longest prompt checked, and the problem if there was one."""

    length: int = 0
    problem: str = ""


_findings: WeakKeyDictionary[Model, dict[tuple[object, ...], _Finding]] = WeakKeyDictionary()


@torch.no_grad()
def packing_problem(adapter: Adapter, tokens: Sequence[int], sites: Iterable[str] = ()) -> str:
    """Say why this model's runs cannot be packed, or return an empty string if they can.

    Packed and plain runs of `tokens` are compared, unless an earlier comparison answers for them, and so is an edit
    at each of `sites`. Findings are remembered for as long as the model lives, for each dtype, device and processing
    of its weights.
    """
    known = _findings.setdefault(adapter.model, {})
    state = adapter.dtype, adapter.device, getattr(adapter.model, "compatibility_mode", 0)
    finding = known.get(state, _Finding())
    if not _answers_for(finding, adapter, len(tokens)):
        finding = known[state] = _Finding(len(tokens), _compare_with_plain(adapter, tokens))
    if finding.problem:
        return finding.problem
    for site in sorted(sites):
        if (*state, site) not in known:
            known[*state, site] = _Finding(SITE_TOKENS, _compare_site(adapter, site))
        if problem := known[*state, site].problem:
            return problem
    return ""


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


def _tried(trials: Callable[[], list[Trace]]) -> list[Trace] | str:
    """Return the traces of some packed runs, or the reason why they could not be made."""
    try:
        return trials()
    except torch.OutOfMemoryError:
        raise
    except Exception as error:
        # An unknown architecture can fail in any way, and the plain loop needs nothing from it but its hooks.
        return cannot_be_packed(error)


def _packed(adapter: Adapter, *runs: Run) -> list[Trace]:
    branches = [Branch.of(adapter, run) for run in runs]
    PackedPass(adapter, branches).run()
    return [branch.trace for branch in branches]


def _compare_with_plain(adapter: Adapter, tokens: Sequence[int]) -> str:
    traces = _tried(partial(_packed_trials, adapter, tokens))
    if isinstance(traces, str):
        return traces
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
    (base,) = _packed(adapter, Run(tokens, keep=CACHE | {"residual", "z"}))
    if any(("z", layer) not in base.buffers for layer in range(adapter.n_layers)):
        raise NotPackable("its heads' outputs cannot be reached")
    layer, middle = adapter.n_layers // 2, len(tokens) // 2
    moved = edit_residual(layer, [len(tokens) - 1], base["residual", layer][[middle]])
    ablated = fill_heads(adapter.n_layers - 1, range(0, adapter.n_heads, 2))
    return _packed(adapter, *(Run(tokens, [edit], base) for edit in (moved, ablated)))


def _compare_site(adapter: Adapter, site: str) -> str:
    """Edit a site halfway up in a packed and in a plain pass, and compare what leaves that block.

    Both enter the block with the same stream, so rounding has not built up, and the check is telling in half
    precision too. Tokens are judged by their median, since a few may choose another expert.
    """
    adapter.require_site(site)
    layer = adapter.n_layers // 2
    traces = _tried(partial(_site_trial, adapter, site, layer))
    if isinstance(traces, str):
        return traces
    base, packed = traces
    plain = Trace(adapter, packed.tokens, packed.edits, packed.keep)
    run_plainly(plain)
    before, fast, slow = (trace["residual", layer + 1].float() for trace in (base, packed, plain))
    rounding = max(TOLERANCE[torch.float32], 4 * torch.finfo(adapter.dtype).eps) * slow.norm(dim=-1)
    excess = (fast - slow).norm(dim=-1) - SITE_TOLERANCE * (slow - before).norm(dim=-1) - rounding
    return f"packed edits of this model's {site} differ from plain ones" if excess.median() > 0 else ""


def _site_trial(adapter: Adapter, site: str, layer: int) -> list[Trace]:
    """Make a packed run, and one in which each token gets its neighbour's activation at a site."""
    positions = range(min(SITE_TOKENS, adapter.model.cfg.n_ctx))
    tokens = [position * len(adapter.embedding()) // len(positions) for position in positions]
    (base,) = _packed(adapter, Run(tokens, keep=CACHE | {"residual", (site, layer)}))
    if SITES[site].part is Part.ATTENTION_WEIGHTS:
        edit = Edit(site, layer, lambda weights, start: weights.roll(1, dims=-3))
    else:
        edit = replace(site, layer, positions, base[site, layer].roll(1, dims=0))
    same_entry = replace("residual", layer, positions, base["residual", layer])
    keep: Keep = frozenset({("residual", layer + 1)})
    return [base, *_packed(adapter, Run(tokens, [same_entry, edit], base, keep, stop=layer + 1))]
