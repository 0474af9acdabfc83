"""Time and peak memory of a study, and of one with ten times the tables. Other options go to cellmech study."""

import argparse
import json
import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from timing import SMOL, row


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=SMOL)
    parser.add_argument("--tables", type=int, default=40)
    parser.add_argument("--only", default="alignment,probes-markdown")
    arguments, others = parser.parse_known_args()
    row("Tables", "In analyses", "Whole command", "Peak memory", header=True)
    for tables in (arguments.tables, 10 * arguments.tables):
        with TemporaryDirectory() as out:
            options = ["--model", arguments.model, "--only", arguments.only, "--tables", str(tables), "--out", out]
            command, started = [sys.executable, "-m", "cellmech", "study", *options, *others], time.perf_counter()
            _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
            if status:
                raise SystemExit("The study failed.")
            whole, analyses = time.perf_counter() - started, json.loads(Path(out, "study.json").read_text())["analyses"]
        inside = sum(entry["seconds"] for entry in analyses.values())
        row(tables, f"{inside:.0f} s", f"{whole:.0f} s", f"{usage.ru_maxrss * 1024 / 1e9:.2f} GB")


if __name__ == "__main__":
    main()
