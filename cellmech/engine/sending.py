"""The first half of path patching: what a sender's change makes of later activations, with all other heads frozen."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from itertools import groupby

import torch
from jaxtyping import Float
from torch import Tensor

from cellmech.engine.edits import replace
from cellmech.engine.packing.frozen import FrozenPass, Place, Sending, donated
from cellmech.engine.runner import Runner
from cellmech.engine.sweeps import Contrast
from cellmech.engine.trace import Run, Trace


def frozen_sites(direct: bool) -> frozenset[str]:
    """Name the sites that a path cannot go through. A contrast must keep them."""
    return frozenset({"z", "mlp_out"} if direct else {"z"})


class Senders:
    """This sends the changes of a contrast's heads: in frozen passes where runs are packed, and else in whole runs."""

    def __init__(self, runner: Runner, contrast: Contrast, direct: bool) -> None:
        self._runner, self._frozen = runner, frozen_sites(direct)
        self._donor, self._patched = contrast.donor, contrast.patched
        runner.check(self._patched.tokens, self._frozen)

    def _frozen_run(self, rows: Sequence[Sending], wanted: Collection[Place] = ()) -> Run:
        """Describe the whole run in which one head sends at some tokens."""
        (layer, head, _), positions = rows[0], [row.position for row in rows]
        edits = [
            replace(site, later, positions, self._patched.held(site, later)[positions])
            for later in range(layer, self._runner.adapter.n_layers)
            for site in self._frozen
        ]
        edits.append(replace("z", layer, positions, donated(self._donor, self._patched, layer, positions), [head]))
        return Run(self._patched.tokens, edits, self._patched, frozenset(wanted))

    def _by_whole_runs(self, rows: Sequence[Sending], wanted: Collection[Place]) -> Iterable[dict[Place, Tensor]]:
        for _, of_one_head in groupby(rows, key=lambda row: (row.layer, row.head)):
            own = list(of_one_head)
            (trace,) = self._runner.run([self._frozen_run(own, wanted)])
            yield {place: trace.held(*place)[[row.position for row in own]] for place in wanted}

    def _by_frozen_passes(self, rows: Sequence[Sending], wanted: Collection[Place]) -> Iterable[dict[Place, Tensor]]:
        # Each pass adds one token of its own.
        size = max(1, self._runner.budget.row_tokens - 1)
        for start in range(0, len(rows), size):
            yield FrozenPass(self._donor, self._patched, rows[start : start + size], wanted, self._frozen).run()

    def send(self, rows: Sequence[Sending], wanted: Collection[Place]) -> dict[Place, Float[Tensor, "row ..."]]:
        """Return the wanted activations for `rows`, which must be sorted. Rows from later layers may be left off."""
        passes = self._by_frozen_passes if self._runner.packed else self._by_whole_runs
        pieces = defaultdict(list)
        for seen in passes(rows, wanted):
            for place, activation in seen.items():
                pieces[place].append(activation)
        return {place: torch.cat(parts) for place, parts in pieces.items()}

    def finished(self, rows: Sequence[Sending]) -> list[Trace]:
        """Return a trace that has logits for each of `rows`, which must be sorted and at the last token."""
        if not (self._runner.packed and rows):
            return self._runner.run([self._frozen_run([row]) for row in rows])
        adapter = self._runner.adapter
        (finals,) = self.send(rows, [("residual", adapter.n_layers)]).values()
        return [Trace(adapter, self._patched.tokens, (), frozenset(), final=final) for final in finals]
