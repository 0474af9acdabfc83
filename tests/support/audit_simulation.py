"""The simulated sheets and answers of `benchmarks/audit_alarms.py`."""

import runpy
from pathlib import Path
from types import SimpleNamespace

simulation = SimpleNamespace(**runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "audit_alarms.py")))
