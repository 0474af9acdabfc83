"""How a logit difference changes as each head's output, at each position, moves towards another run's."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from jaxtyping import Float
from torch import Tensor

from cellmech.engine.backends.adapter import Model
from cellmech.engine.edits import Edit
from cellmech.engine.runner import Runner
from cellmech.engine.sweeps import Contrast
from cellmech.engine.trace import Run
from cellmech.errors import ModelError


@contextmanager
def _frozen(model: Model) -> Iterator[None]:
    """Freeze the weights within the block, so that autograd keeps nothing that only the weights' gradients would
    need.
    """
    trainable = [weight for weight in model.parameters() if weight.requires_grad]
    try:
        for weight in trainable:
            weight.requires_grad_(False)
        yield
    finally:
        for weight in trainable:
            weight.requires_grad_(True)


def _blend(contrast: Contrast, layer: int, share: Float[Tensor, "position head"]) -> Edit:
    donor = contrast.donor["z", layer]

    def apply(z: Tensor, start: int) -> Tensor:
        own = z.float()
        return (own + share[start:, :, None].to(own) * (donor[start:].to(own) - own)).to(z.dtype)

    return Edit("z", layer, apply, contrast.first)


def head_slopes(
    runner: Runner, contrast: Contrast, shares: Float[Tensor, "point layer position head"]
) -> Float[Tensor, "point layer position head"]:
    """Return the slope of the logit difference in each head's own share at each position, at each of some points.

    At a point, each head's output is its share of the way from what it computes to the donor's. Points share a
    backward pass where they fit, so that the weights are read once.
    """
    together = max(1, runner.budget.gradient_tokens // max(1, len(contrast.patched) - contrast.first))
    return torch.cat([_slopes_together(runner, contrast, points) for points in shares.split(together)])


def _slopes_together(runner: Runner, contrast: Contrast, points: Tensor) -> Tensor:
    shares = [own.to(runner.adapter.device, copy=True).requires_grad_() for own in points.unbind(1)]
    with _frozen(runner.adapter.model), torch.enable_grad():
        runs = []
        for point in range(len(points)):
            edits = [_blend(contrast, layer, share[point]) for layer, share in enumerate(shares)]
            runs.append(Run(contrast.patched.tokens, edits, contrast.patched))
        margin = runner.margins_with_gradient(runs, contrast.pair.answer, contrast.pair.foil).sum()
        slopes = torch.autograd.grad(margin, shares, allow_unused=True) if margin.requires_grad else [None]
    found = []
    for layer, slope in enumerate(slopes):
        if slope is None:
            raise ModelError(f"No gradient reaches layer {layer}; leave inference mode, and any hook that detaches.")
        if not slope.isfinite().all():
            raise ModelError(f"The gradient at layer {layer} is not finite; try float32.")
        found.append(slope.cpu())
    return torch.stack(found, 1)
