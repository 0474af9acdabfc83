"""What the mechanism test costs, against `measure_accuracy` on the same tables.

    python benchmarks/mechanism.py [--model NAME] [--tables 32] [--dtype float32] [--study FOLDER]

The tables are the quick study's. With `--study`, it gives the mechanism steps' share of a finished study's time.
"""

import argparse
from functools import partial

from timing import SMOL, row, timed

import cellmech as cm


def report_calls(options: argparse.Namespace) -> None:
    model = cm.load_model(options.model, dtype=options.dtype)
    examples = cm.generate(options.tables, (4, 5), (4, 5))
    # The first call on a model also runs the engine's check.
    cm.measure_accuracy(model, examples[:2])
    _, accuracy = timed(partial(cm.measure_accuracy, model, examples))
    print(f"{options.model}, {options.dtype}, {options.tables} tables\n")
    row("Call", "Tables used", "Seconds", "Times `measure_accuracy`", header=True)
    row("`measure_accuracy`", len(examples), f"{accuracy:.2f}", "1.0")
    for axis in ("column", "row"):
        for name, whole in (("last token alone", False), ("with the question and the controls", True)):
            found, seconds = timed(partial(cm.find_mechanism, model, examples, axis, question=whole, controls=whole))
            row(f"{axis}s, {name}", found.data.sizes["example"], f"{seconds:.2f}", f"{seconds / accuracy:.1f}")


def report_study(folder: str) -> None:
    seconds = {name: entry["seconds"] for name, entry in cm.load_run(folder).manifest["analyses"].items()}
    own = sum(time for name, time in seconds.items() if name.endswith("mechanism"))
    rest = sum(seconds.values()) - own
    print(f"The mechanism steps took {own:.0f} s and the others {rest:.0f} s, so they add {own / rest:.0%}.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", default=SMOL)
    parser.add_argument("--tables", type=int, default=32)
    parser.add_argument("--dtype", default="float32")
    parser.add_argument("--study", help="a study's folder, in place of timing a model")
    arguments = parser.parse_args()
    if arguments.study:
        report_study(arguments.study)
    else:
        report_calls(arguments)
