"""Private copies of a large tensor, which cost only as much as is written to them."""

import mmap
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from tempfile import TemporaryFile

import torch
from torch import Tensor

# A smaller tensor is quicker to clone than to map.
LEAST_MAPPED_BYTES = 1 << 23


@contextmanager
def copies_of(tensor: Tensor) -> Iterator[Callable[[], Tensor]]:
    """Give a function that makes copies, each of which may be kept or overwritten without harm to the others.

    A table's logits take over 100 MB, and cloning them takes longer than a patch does. So on a CPU they are written to
    a nameless file, which each copy maps, and the system copies a page only when it is written to.
    """
    copy: Callable[[], Tensor] = tensor.clone

    def mapped() -> Tensor:
        pages = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
        return torch.frombuffer(pages, dtype=tensor.dtype).view(tensor.shape)

    with ExitStack() as stack:
        if tensor.is_cpu and tensor.nbytes >= LEAST_MAPPED_BYTES:
            # A full disk only makes the sweep slower.
            with suppress(OSError):
                file = stack.enter_context(TemporaryFile(buffering=0))
                tensor.contiguous().view(torch.uint8).numpy().tofile(file)
                copy = mapped
        yield copy
