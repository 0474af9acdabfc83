"""MKL's race is too rare to provoke in a quick test, so this checks the order of calls that rules it out."""

import subprocess
import sys

WATCH_IMPORT = """
import torch
from torch.overrides import TorchFunctionMode

class Watch(TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        if function.__name__ == "cos":
            print(args[0].numel(), args[0].dtype, args[0].device)
        return function(*args, **(kwargs or {}))

torch.set_default_dtype(torch.bfloat16)
torch.set_default_device("meta")
with Watch():
    import cellmech.engine
"""


def test_the_first_cosine_is_too_small_for_threads_whatever_torchs_defaults():
    printed = subprocess.run([sys.executable, "-c", WATCH_IMPORT], capture_output=True, text=True, check=True).stdout
    assert printed.splitlines() == ["1 torch.float32 cpu"]
