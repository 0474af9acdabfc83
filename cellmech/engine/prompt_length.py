"""How much of a forward pass is the prompt. A hook sees only activations, and generation without a cache reads the
prompt again with every new token.
"""

import inspect
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from types import FrameType

_GENERATORS = ("generate", "generate_stream", "hf_generate")
_LIBRARIES = ("transformer_lens.", "transformers.")

_declared: ContextVar[int | None] = ContextVar("prompt_length", default=None)


@contextmanager
def prompt_of(length: int) -> Iterator[None]:
    """Declare that passes within the block begin with a prompt of this many tokens."""
    token = _declared.set(length)
    try:
        yield
    finally:
        _declared.reset(token)


def _generate_call() -> FrameType | None:
    """Find the call of a model's `generate` that is making this pass, if there is one.

    The libraries give hooks no sign of it, and lengths cannot tell it from a new prompt that is one token longer.
    """
    frame = inspect.currentframe()
    while frame:
        if frame.f_code.co_name in _GENERATORS and frame.f_globals.get("__name__", "").startswith(_LIBRARIES):
            return frame
        frame = frame.f_back
    return None


class PromptFinder:
    """One hook's view of the passes that it sees."""

    def __init__(self) -> None:
        self._call: FrameType | None = None
        self._length = 0

    def length_in(self, tokens: int) -> int:
        """Return how many of a pass's tokens are the prompt's. That is 0 for a new token that is read alone."""
        if (declared := _declared.get()) is not None:
            return declared
        call = _generate_call()
        if call is not None and call is self._call:
            return self._length if tokens > 1 else 0
        if call is None and tokens == 1 and self._length > 1:
            # The user's own loop is decoding from a cache.
            return 0
        self._call, self._length = call, tokens
        return tokens
