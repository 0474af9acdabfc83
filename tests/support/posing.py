"""CPU tensors that pose as CUDA or MPS ones. Their values and gradients are real, and they obey the device's rules:
no operation mixes devices, NumPy reads only the CPU, and MPS has no float64. Kernels and memory limits are not posed.
"""

from contextlib import ExitStack, contextmanager
from types import SimpleNamespace
from unittest.mock import patch

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

CPU, META = torch.device("cpu"), torch.device("meta")
GPU_BYTES = 8 << 30
# These take only a shape, or a value that they copy, from their other tensors.
_ACROSS_DEVICES = {"copy_", "view_as", "expand_as", "reshape_as", "__set__", "_has_compatible_shallow_copy_type"}
_MOVES = {"to", "cpu", "cuda", "type_as"}


def device_of(tensor):
    """The device is noted on the storage, so that views and parameters share it."""
    return CPU if tensor.is_mkldnn else getattr(tensor.untyped_storage(), "posing_as", tensor.device)


def _device(name):
    device = torch.device("cuda", name) if isinstance(name, int) else torch.device(name)
    return torch.device(device.type, device.index or 0) if device.type in ("cuda", "mps") else device


def _tensors(values):
    for value in values:
        if isinstance(value, Tensor):
            yield value
        elif isinstance(value, list | tuple):
            yield from _tensors(value)


def _placed(result, device):
    if device not in (CPU, META):
        for tensor in _tensors([result]):
            if device.type == "mps" and tensor.dtype == torch.float64:
                raise TypeError("MPS has no float64.")
            tensor.untyped_storage().posing_as = device
    return result


def _moved(name, tensor, given):
    here = device_of(tensor)
    there, dtype = {"cpu": CPU, "cuda": _device(0)}.get(name, here), tensor.dtype
    for target in given:
        if isinstance(target, Tensor):
            there, dtype = device_of(target), target.dtype
        elif isinstance(target, torch.dtype):
            dtype = target
        elif type(target) in (str, int, torch.device):
            there = _device(target)
    if META in (here, there):
        return tensor.to(META if there == META else CPU, dtype)
    return _placed(tensor.to(dtype, copy=there != here or any(target is True for target in given)), there)


def _indexed(tensor, index, *value):
    """Checks the indices, and returns the tensors that must share a device."""
    index = index if isinstance(index, tuple) else (index,)
    if any(part.ndim and device_of(part) not in (CPU, device_of(tensor)) for part in _tensors(index)):
        raise RuntimeError(f"Indices must be on the CPU, or with their tensor on {device_of(tensor)}.")
    # Writing to a slice is a copy, which may cross devices.
    scattered = any(isinstance(part, list | range) or getattr(part, "ndim", 0) for part in index)
    return [tensor, *_tensors(value)] if scattered else [tensor]


def _shared_device(name, tensors):
    # A CPU scalar goes with anything.
    devices = {device for tensor in tensors if (device := device_of(tensor)) != CPU or tensor.ndim} - {META}
    if len(devices) > 1:
        raise RuntimeError(f"{name} was given tensors on {' and '.join(sorted(map(str, devices)))}.")
    return devices.pop() if devices else CPU


class _Posing(TorchFunctionMode):
    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), getattr(func, "__name__", "")
        if name == "__get__":
            return self._attribute(func, args[0])
        if name in _MOVES:
            return _moved(name, args[0], [*args[1:], *kwargs.values()])
        if name == "grad":
            slopes = func(*args, **kwargs)
            return tuple(_placed(slope, device_of(of)) for slope, of in zip(slopes, args[1], strict=True))
        if name == "device" and args and type(args[0]) is int:
            return _device(args[0])
        if name in ("_parse_to", "device"):
            return func(*(_device(arg) if name == "_parse_to" and type(arg) is int else arg for arg in args), **kwargs)
        if name == "histc" and not args[0].is_floating_point():
            # CUDA counts integers, and the CPU cannot.
            return _placed(func(args[0].float(), *args[1:], **kwargs).to(args[0].dtype), device_of(args[0]))
        if name in ("__getitem__", "__setitem__"):
            tensors = _indexed(*args)
        else:
            tensors = args[:1] if name in _ACROSS_DEVICES else [*_tensors([*args, *kwargs.values()])]
        device = _shared_device(name, tensors)
        if device != CPU:
            self._refuse_on_device(name, device, args, kwargs)
        if kwargs.get("device") is not None and (asked := _device(kwargs["device"])) != META:
            if name in ("as_tensor", "asarray") and tensors:
                return _moved("to", tensors[0], [*args[1:], *kwargs.values()])
            device, kwargs["device"] = asked, CPU
        return _placed(func(*args, **kwargs), device)

    @staticmethod
    def _attribute(getter, tensor):
        field = getattr(getter.__self__, "__name__", "")
        if field == "device":
            return device_of(tensor)
        if field in ("is_cpu", "is_cuda", "is_mps"):
            return field == f"is_{device_of(tensor).type}"
        return getter(tensor)

    @staticmethod
    def _refuse_on_device(name, device, args, kwargs):
        if name in ("numpy", "__array__") or name.startswith("_linear_pointwise"):
            raise TypeError(f"{name} needs a tensor on the CPU, not on {device}.")
        if name == "scaled_dot_product_attention" and device.type == "cuda" and kwargs.get("enable_gqa"):
            mask = args[3] if len(args) > 3 else kwargs.get("attn_mask")
            if mask is not None:
                raise RuntimeError("With both a mask and enable_gqa, CUDA takes the kernel of quadratic memory.")


@contextmanager
def posing(gpus=0):
    """Within the block, tensors can be put on MPS, and on this many CUDA devices."""
    answers = {
        "is_available": gpus > 0,
        "device_count": gpus,
        "current_device": 0,
        "get_device_properties": SimpleNamespace(total_memory=GPU_BYTES),
        "get_device_capability": (8, 0),
        "mem_get_info": (GPU_BYTES, GPU_BYTES),
        "memory_reserved": 0,
        "memory_allocated": 0,
        "is_bf16_supported": True,
        "is_current_stream_capturing": False,
        "empty_cache": None,
    }
    with ExitStack() as stack:
        for name, answer in answers.items():
            stack.enter_context(patch.object(torch.cuda, name, lambda *_, answer=answer, **__: answer))
        if gpus:
            stack.enter_context(
                patch.object(torch.accelerator, "current_accelerator", lambda **_: torch.device("cuda"))
            )
        # The mode holds only in this thread, and transformers would load weights in others.
        stack.enter_context(patch.dict("os.environ", HF_DEACTIVATE_ASYNC_LOAD="1"))
        stack.enter_context(_Posing())
        yield
