"""The matrix that a linear module applies, which is not always the weight that it stores."""

import torch
from jaxtyping import Float
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D


def stored_matrix(module: nn.Module) -> Float[Tensor, "input output"] | None:
    """Return the module's weight if that is all that it multiplies by.

    It is not with an unmerged adapter, or with weights that are quantised or offloaded.
    """
    if type(module) not in (nn.Linear, Conv1D):
        return None
    weight = module.weight
    if type(weight) is not nn.Parameter or weight.is_meta or not weight.is_floating_point():
        return None
    return weight.T if type(module) is nn.Linear else weight


def applied_matrix(module: nn.Module, dtype: torch.dtype, device: torch.device) -> Float[Tensor, "input output"]:
    """Return the matrix in float32: as it is stored, or else as the module maps each unit vector of this dtype."""
    if (stored := stored_matrix(module)) is not None:
        return stored.float()
    width: int = getattr(module, "in_features", None) or module.nx  # type: ignore[assignment]
    # The last row is zero, and so gives the bias.
    outputs = module(torch.eye(width + 1, width, dtype=dtype, device=device)[None])[0].float()
    return outputs[:-1] - outputs[-1]


def device_of(module: nn.Module, otherwise: torch.device) -> torch.device:
    """Find where a module takes its input. One that has no weights in memory takes it anywhere."""
    return next((weight.device for weight in module.parameters() if not weight.is_meta), otherwise)
