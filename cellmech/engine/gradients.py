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


def _blend(layer: int, donor: Tensor, share: Float[Tensor, "position head"], first: int) -> Edit:
    def apply(z: Tensor, start: int) -> Tensor:
        own = z.float()
        return (own + share[start:, :, None].to(own) * (donor[start:].to(own) - own)).to(z.dtype)

    return Edit("z", layer, apply, first)


def head_slopes(runner: Runner, contrast: Contrast, share: float) -> Float[Tensor, "layer position head"]:
    """Return the slope of the logit difference in each head's own share at each position, when every head's output is
    `share` of the way from what it computes to the donor's.
    """
    donors = [contrast.donor["z", layer] for layer in range(runner.adapter.n_layers)]
    shares = [torch.full(donor.shape[:2], share, device=donor.device, requires_grad=True) for donor in donors]
    edits = [_blend(layer, *own, contrast.first) for layer, own in enumerate(zip(donors, shares, strict=True))]
    run = Run(contrast.patched.tokens, edits, contrast.patched)
    with _frozen(runner.adapter.model), torch.enable_grad():
        margin = runner.margin_with_gradient(run, contrast.pair.answer, contrast.pair.foil)
        slopes = torch.autograd.grad(margin, shares, allow_unused=True) if margin.requires_grad else [None]
    found = []
    for layer, slope in enumerate(slopes):
        if slope is None:
            raise ModelError(f"No gradient reaches layer {layer}; leave inference mode, and any hook that detaches.")
        if not slope.isfinite().all():
            raise ModelError(f"The gradient at layer {layer} is not finite; try float32.")
        found.append(slope.cpu())
    return torch.stack(found)
