"""The names of `transformer_lens.patching`, in whichever version is installed, each with what stands in for it."""

import inspect
import warnings
from collections.abc import Callable
from functools import partial, wraps
from typing import Any

import torch
from torch import Tensor
from transformer_lens import patching

from cellmech.engine.drop_in.obstacles import say_once
from cellmech.engine.drop_in.rehearsal import metric_argument
from cellmech.engine.drop_in.sweeps import Sweep, run_sweep
from cellmech.errors import CellmechWarning, InputError

# Version 4 checks what a metric returns, and can keep a value for each prompt.
_CHECKS_METRICS = "reduce" in inspect.signature(patching.generic_activation_patch).parameters


def _one_number(metric: Callable[[Tensor], Any], logits: Tensor) -> Any:
    value = metric(logits)
    if (given := torch.as_tensor(value)).numel() != 1:
        raise InputError(f"The metric must return one number, not the shape {list(given.shape)}; take its mean.")
    return value


def _values(result: Any) -> Tensor:
    """Take the numbers from a tensor, from one with its index, or from a `PatchingResult`."""
    if isinstance(result, tuple):
        return result[0]
    return result if isinstance(result, Tensor) else result.values


def _on_the_engine(sweep: Sweep) -> Sweep:
    @wraps(sweep)
    def stand_in(*given: Any, **named: Any) -> Any:
        arguments = inspect.signature(sweep).bind(*given, **named).arguments
        arguments |= arguments.pop("kwargs", {})
        if not _CHECKS_METRICS:
            arguments[metric_argument(arguments)] = partial(_one_number, arguments[metric_argument(arguments)])
        result = run_sweep(sweep, arguments)
        if missing := int(_values(result).isnan().sum()):
            message = f"The metric gave NaN {missing} times; check it for a division by zero, or a log of zero."
            warnings.warn(message, CellmechWarning, stacklevel=2)
        return result

    return stand_in


def _handed_over(sweep: Sweep) -> Sweep:
    @wraps(sweep)
    def stand_in(model: Any, *given: Any, **named: Any) -> Any:
        say_once(model, f"the engine has no form of {sweep.__name__} (see cm.patch_paths)", stacklevel=2)
        return sweep(model, *given, **named)

    return stand_in


def stand_ins() -> dict[str, Any]:
    """Give every public name its stand-in. What runs no model, such as a setter, is TransformerLens's own."""
    names = {name: value for name, value in vars(patching).items() if not name.startswith("_")}
    generic = names["generic_activation_patch"] = _on_the_engine(patching.generic_activation_patch)
    for name, sweep in names.items():
        if not name.startswith("get_act_patch_"):
            continue
        if isinstance(sweep, partial):
            names[name] = partial(generic, **sweep.keywords)
            names[name].__doc__ = sweep.__doc__
        elif name.endswith("_every"):
            names[name] = _on_the_engine(sweep)
        else:
            names[name] = _handed_over(sweep)
    return names
