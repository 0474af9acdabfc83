"""How often `explain` points at the cell that a model answered with.

    python benchmarks/explain.py [--model NAME] [--dtype bfloat16] [--tables 45] [--seed 1] [--out lookups.csv]

Each table is new, and is asked about three times. Only the answer and its source are measured, by the functions that
`explain` calls. The intervals are 95%, over tables.
"""

import argparse
from datetime import date, timedelta
from random import Random

import pandas as pd
import torch
import xarray as xr
from timing import row
from tqdm import tqdm

import cellmech as cm
from cellmech.analyses.own_table.attempt import make_attempt, read_answer
from cellmech.analyses.own_table.source import by_cell, cells_holding, measure_contributions, with_source
from cellmech.engine.generation import generate
from cellmech.engine.readouts import checked
from cellmech.engine.runner import Runner
from cellmech.engine.trace import EVERYTHING, Run
from cellmech.results.intervals import interval
from cellmech.tasks.lookup import Lookup
from cellmech.tasks.scoring import RIGHT_CELL

GRANITE = "ibm-granite/granite-3.1-1b-a400m-instruct"
QUESTIONS = 3
CUSTOMERS = ("Acme", "Globex", "Hooli", "Initech", "Umbrella", "Vandelay")
TOWNS = ("Leeds", "Porto", "Graz", "Lyon", "Turin", "Malmo", "Ghent", "Brno", "Cork", "Split", "Basel", "Bergen")


def orders(random: Random) -> cm.Table:
    """Keys such as SO-1049, amounts and dates that begin alike, and customers that repeat."""
    first, rows = random.randrange(1000, 9000), []
    for number in range(first, first + random.randint(8, 12)):
        days = [str(date(2024, 3, 1) + timedelta(random.randrange(60))) for _ in range(2)]
        amounts = [f"${random.uniform(20, 3000):,.2f}" for _ in range(2)]
        rows.append([f"SO-{number}", random.choice(CUSTOMERS), *sorted(days), *amounts])
    return cm.Table(("Order", "Customer", "Ordered", "Shipped", "Billed", "Paid"), rows)


def sales(random: Random) -> cm.Table:
    """Numbers that do not say which column they are in."""
    months = ("Jan", "Feb", "Mar", "Apr", "May", "Jun")[: random.randint(4, 6)]
    towns = random.sample(TOWNS, random.randint(6, 10))
    return cm.Table(("Store", *months), [[town, *(str(random.randrange(10, 1000)) for _ in months)] for town in towns])


def words(random: Random) -> cm.Table:
    """The tables of a study, with mixed values."""
    return cm.generate(1, (6, 10), (5, 7), seed=random.randrange(2**31), values="mixed")[0].table


SHEETS = (orders, sales, words)


def draw(seed: int, index: int) -> tuple[str, list[Lookup]]:
    random, sheet = Random(f"explain {seed} {index}"), SHEETS[index % len(SHEETS)]
    table = sheet(random)
    rows = random.sample(range(len(table.rows)), QUESTIONS)
    return sheet.__name__, [Lookup(f"{index}-{at}", table, (at,), (random.choice(table.value_columns),)) for at in rows]


def most_attended(lookup, tokens, trace):
    """Finds the value cell with the most attention, over all heads and all the steps of the answer."""
    steps = range(len(tokens) - 1, len(trace))
    weights = sum(checked.attention(trace, layer, steps).sum((0, 1)) for layer in range(trace.adapter.n_layers))
    grid = pd.DataFrame(by_cell(weights[None].cpu().numpy(), lookup.table, tokens)[0, 1:])
    return grid.drop(columns=lookup.table.key).stack().idxmax()


@torch.no_grad()
def diagnose(runner: Runner, lookups: list[Lookup]):
    """Yields a line for each lookup. They share a table, which is read once."""
    attempts = [make_attempt(runner.encoder, lookup, lookup.format, lookup.chat) for lookup in lookups]
    (base,) = runner.run([Run(attempts[0].tokens.ids, keep=EVERYTHING)])
    runs = [Run(attempt.tokens.ids, base=base, keep=EVERYTHING) for attempt in attempts]
    generations = generate(runner, runs, [attempt.limit for attempt in attempts])
    for lookup, attempt, generation in zip(lookups, attempts, generations, strict=True):
        answer, table = read_answer(generation, lookup), lookup.table
        holders, right = cells_holding(table, answer["said"]), answer["outcome"] in RIGHT_CELL
        line = {"table": table.id, "question": lookup.question, "expected": lookup.answers[0], "said": answer["said"]}
        line |= {"outcome": answer["outcome"], "right": right, "holders": len(holders)}
        if holders:
            contribution = measure_contributions(runner.encoder, table, attempt.tokens, generation)["contribution"]
            source = with_source(answer, contribution, table, lookup)["source"]
            answered = [lookup.cell] if right else holders
            line["darkest"] = contribution.to_series().idxmax() in answered
            line["attended"] = most_attended(lookup, attempt.tokens, generation.trace) in answered
            line |= {"traced": source in answered, "blamed": source is not None and source not in answered}
        yield line


def rate(lines: pd.DataFrame, name: str) -> str:
    if lines.empty:
        return "none"
    hits = lines[name].to_numpy(bool)
    mean, low, high = interval(xr.DataArray(hits, {"table": ("example", lines["table"].tolist())}, "example"))
    return f"{mean:.0%} [{100 * low:.0f}, {100 * high:.0f}], {hits.sum()} of {len(hits)}"


def report(lines: pd.DataFrame) -> None:
    print(f"{len(lines)} lookups on {lines['table'].nunique()} tables: {lines['outcome'].value_counts().to_dict()}\n")
    in_table = lines[lines["holders"] > 0]
    right, wrong = in_table[in_table["right"]], in_table[~in_table["right"]]
    sheets = [sheet.__name__ for sheet in SHEETS]
    row("", "All", *sheets, header=True)
    for title, among, name in (
        ("The darkest cell is the one that was answered", in_table, "darkest"),
        ("A right answer is blamed on a wrong cell", right, "blamed"),
        ("A wrong answer is traced to its cell", wrong, "traced"),
        ("A wrong answer is traced to another cell", wrong, "blamed"),
        (
            "The darkest cell is the asked one, for a right answer that other cells hold",
            right[right["holders"] > 1],
            "darkest",
        ),
        ("The most attended cell is the one that was answered", in_table, "attended"),
    ):
        row(title, rate(among, name), *(rate(among[among["sheet"] == sheet], name) for sheet in sheets))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", default=GRANITE)
    parser.add_argument("--dtype", default="bfloat16")
    parser.add_argument("--tables", type=int, default=45)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--out", help="a CSV file for every lookup, written as the run goes")
    options = parser.parse_args()
    model_runner, found = Runner(cm.load_model(options.model, dtype=options.dtype)), []
    for number in tqdm(range(options.tables), unit="table"):
        kind, asked = draw(options.seed, number)
        found += [{"sheet": kind, **line} for line in diagnose(model_runner, asked)]
        if options.out:
            pd.DataFrame(found).to_csv(options.out, index=False)
    report(pd.DataFrame(found))
