"""What some of a layer's heads, reading some of the tokens, add to the residual stream."""

import torch
from einops import einsum
from jaxtyping import Float
from torch import Tensor, nn

from cellmech.engine.backends.adapter import Adapter
from cellmech.engine.readouts.matrices import device_of
from cellmech.engine.readouts.projection import output_bias, output_projection

# A norm is shown vectors of this size, beside which its epsilon is nothing. Their squares still fit in float16.
_LARGE = 128.0


def gathered_values(
    value: Float[Tensor, "key kv_head width"],
    weights: Float[Tensor, "head step key"],
    member: Float[Tensor, "source key"],
) -> Float[Tensor, "source step head width"]:
    """Return the part of each head's output that comes from each source. Over sources, they sum to `z`."""
    by_head = value.float().repeat_interleave(len(weights) // value.shape[1], dim=1).transpose(0, 1)
    return torch.stack([weights[..., keys] @ by_head[:, keys] for keys in member.bool()]).transpose(1, 2)


def _norm_after_attention(adapter: Adapter, layer: int) -> nn.Module | None:
    block = adapter.model.blocks[layer]
    if adapter.backend == "hooked":
        from transformer_lens.utilities.architectures import POST_NORM_ARCHITECTURES

        if adapter.model.cfg.original_architecture in POST_NORM_ARCHITECTURES:
            return block.ln1
    return block._modules.get("ln1_post")


class FrozenNorm:
    """This is a norm with its divisor held at what it is for some inputs, which makes it linear in their parts.

    Its gain, its shift and whether it centres are found by calling it, since families store them in different ways.
    """

    def __init__(self, norm: nn.Module, inputs: Float[Tensor, "step d_model"], dtype: torch.dtype) -> None:
        signs = (-1.0) ** torch.arange(inputs.shape[-1], device=inputs.device)
        trials = _LARGE * torch.stack([0 * signs, signs, signs.abs()])
        shown = torch.cat([trials, inputs]).to(device_of(norm, inputs.device), dtype)
        outputs = norm(shown[None])[0].to(inputs)
        self.shift, outputs = outputs[0], outputs[1:] - outputs[0]
        self._gain = outputs[0] * signs
        self._centres = bool(outputs[1].norm() < self._gain.norm() / 2)
        undivided = self._undivided(inputs)
        size = undivided.square().sum(-1).clamp(min=torch.finfo(inputs.dtype).tiny)
        self._scale = (outputs[2:] * undivided).sum(-1) / size

    def _centred(self, parts: Tensor) -> Tensor:
        return parts - parts.mean(-1, keepdim=True) if self._centres else parts

    def _undivided(self, parts: Tensor) -> Tensor:
        return self._gain * self._centred(parts)

    def __call__(self, parts: Float[Tensor, "... step d_model"]) -> Float[Tensor, "... step d_model"]:
        return self._undivided(parts) * self._scale[:, None]

    def reading(self, direction: Float[Tensor, "step d_model"]) -> Float[Tensor, "step d_model"]:
        """Return the direction that reads from the norm's input what `direction` reads from its output."""
        return self._centred(self._gain * direction) * self._scale[:, None]


class Writer:
    """A writer takes parts of a layer's `z` into the residual stream, at the steps whose whole `z` it is given.

    What all the parts write, with the `constant`, is what the layer's attention adds.
    """

    def __init__(self, adapter: Adapter, layer: int, z: Float[Tensor, "step head width"]) -> None:
        self._projection, self._bias = output_projection(adapter, layer), output_bias(adapter, layer)
        self._norm = None
        if (norm := _norm_after_attention(adapter, layer)) is not None:
            self._norm = FrozenNorm(norm, self._projected(z) + self._bias, adapter.dtype)

    def _projected(self, z: Float[Tensor, "... head width"]) -> Float[Tensor, "... d_model"]:
        return z.flatten(-2) @ self._projection.flatten(0, 1)

    def _normed(self, parts: Float[Tensor, "... step d_model"]) -> Float[Tensor, "... step d_model"]:
        return parts if self._norm is None else self._norm(parts)

    def together(self, parts: Float[Tensor, "... step head width"]) -> Float[Tensor, "... step d_model"]:
        """Return what each part writes, summed over the heads."""
        return self._normed(self._projected(parts))

    def by_head(self, part: Float[Tensor, "step head width"]) -> Float[Tensor, "step head d_model"]:
        """Return what each head writes of one part."""
        projected = einsum(part, self._projection, "step head width, head width model -> step head model")
        return self._normed(projected.transpose(0, 1)).transpose(0, 1)

    def reading(self, direction: Float[Tensor, "step d_model"]) -> Float[Tensor, "step head width"]:
        """Return the direction that reads from a part of `z` what `direction` reads from all that the part writes."""
        if self._norm is not None:
            direction = self._norm.reading(direction)
        return einsum(direction, self._projection, "step model, head width model -> step head width")

    @property
    def constant(self) -> Float[Tensor, "*step d_model"]:
        """This is what the biases write, which comes from no head and no token."""
        return self._bias if self._norm is None else self._norm(self._bias) + self._norm.shift
