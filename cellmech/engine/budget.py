"""How much memory runs may take, and how that is shared between one row's work and the traces."""

import psutil
import torch

from cellmech.engine.backends.adapter import Adapter, Model
from cellmech.engine.trace import Trace
from cellmech.errors import InputError, ModelError

# A pass reads every weight, and costs a CPU about the same for one token as for thirty, so batches must be large.
CPU_MEMORY = 5 << 29
# Past this a CPU gains nothing from a longer row, and its caches lose.
CPU_ROW_TOKENS = 1536
# A block's temporaries for one token, in float32 vectors of the model's width: generous for MoE.
WORKING_VECTORS = 48
# What a trace keeps of one token in one layer, in vectors of the model's width.
KEPT_VECTORS = 4


class OutOfMemoryError(ModelError, torch.OutOfMemoryError):
    def __str__(self) -> str:
        return "One example does not fit in the GPU's memory; use smaller tables, or --device auto."


def _free_gpu_bytes(model: Model) -> int:
    """Return what is free on the fullest of the model's GPUs, counting what torch has reserved and does not use."""
    free = []
    for device in {weight.device for weight in model.parameters() if weight.is_cuda}:
        unused = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        free.append(torch.cuda.mem_get_info(device)[0] + unused)
    return min(free)


class Budget:
    """A budget bounds the activations held at once to `memory` bytes, though one example is always run.

    Up to half goes to the temporaries of one packed row, of `row_tokens` tokens, or to the attention patterns of
    one plain pass, and the rest to traces.
    """

    def __init__(self, adapter: Adapter, memory: int | None = None) -> None:
        if memory is None:
            memory = _free_gpu_bytes(adapter.model) // 3 if adapter.device.type == "cuda" else CPU_MEMORY
        if memory <= 0:
            raise InputError(f"The memory budget must be a positive number of bytes; got {memory}.")
        self._adapter, self.memory = adapter, memory
        self._working_bytes = torch.float32.itemsize * WORKING_VECTORS * adapter.d_model
        self.row_tokens = max(1, memory // 2 // self._working_bytes)
        if adapter.device.type == "cpu":
            self.row_tokens = min(self.row_tokens, CPU_ROW_TOKENS)
        if adapter.longest_row:
            self.row_tokens = min(self.row_tokens, adapter.longest_row)

    @property
    def batch_bytes(self) -> int:
        """This many bytes are left for traces, beside one row's temporaries."""
        return max(self.memory // 2, self.memory - self.row_tokens * self._working_bytes, 1)

    @property
    def pattern_bytes(self) -> int:
        """Plain passes have no row, so this many bytes are free for the attention patterns that are read from them."""
        return self.memory - self.batch_bytes

    @property
    def gradient_tokens(self) -> int:
        """A backward pass holds every block's temporaries, so it has room for only this many tokens."""
        return min(self.row_tokens, self.memory // (self._working_bytes * self._adapter.n_layers))

    @property
    def token_bytes(self) -> int:
        """One token costs about this many bytes in a trace that keeps everything."""
        adapter = self._adapter
        return KEPT_VECTORS * adapter.n_layers * adapter.d_model * adapter.dtype.itemsize

    def kept_bytes(self, trace: Trace) -> int:
        """Estimate what a trace will hold once it is run, taking each site to be as wide as the model."""
        adapter = self._adapter
        vectors = sum(adapter.n_layers if isinstance(place, str) else 1 for place in trace.keep)
        return vectors * len(trace) * adapter.d_model * adapter.dtype.itemsize

    def fits_a_row(self, tokens: int, kept_bytes: int) -> bool:
        """Say whether runs fit in one row, and what they keep in half of the traces' share, beside their bases."""
        return tokens <= self.row_tokens and kept_bytes <= self.batch_bytes // 2

    @property
    def weight_bytes(self) -> int:
        return sum(weight.nbytes for weight in self._adapter.model.parameters())

    def has_room_to_copy_experts(self) -> bool:
        """Say whether the model is on a CPU whose free memory would hold its weights several times over."""
        return self._adapter.device.type == "cpu" and psutil.virtual_memory().available > 3 * self.weight_bytes

    def halve(self) -> None:
        """Halve the budget, after a batch did not fit."""
        self.memory = max(1, self.memory // 2)

    def halve_row(self, tokens: int) -> None:
        """Hold later rows to half the length of one that did not fit."""
        self.row_tokens = tokens // 2
