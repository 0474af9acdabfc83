"""A study's results, rewritten to be like the paper's or contrary to them."""

from dataclasses import replace

import xarray as xr

import cellmech as cm
from cellmech.results.intervals import estimate
from cellmech.results.saved_run import Evidence

TABLES = [f"table {index}" for index in range(40)]


def rewritten(result, **measures):
    """A real result's layout, with 40 tables on which each measure is a function of the coordinates."""
    data = result.data.isel(example=[0] * len(TABLES)).assign_coords(example=TABLES, table=("example", TABLES))
    if "weight" in data:
        data["weight"] = xr.ones_like(data["weight"], dtype=float)
    for name, value in measures.items():
        values = xr.zeros_like(data[f"{name}_by_example"], dtype=float) + (value(data) if callable(value) else value)
        data = data.assign(estimate(name, values))
    return replace(result, data=data, provenance=result.provenance | {"excluded": {}})


def by(dimension, values, otherwise=0.0):
    return lambda d: xr.DataArray(
        [values.get(x, otherwise) for x in d[dimension].values.tolist()], coords=[d[dimension]]
    )


def world(run, like_paper):
    """Six layers: Stage I is 0-1, Stage II is 2-3. In the contrary world the model does the task otherwise."""

    def pick(paper, contrary):
        return paper if like_paper else contrary

    def layers(*chosen):
        return by("layer", dict.fromkeys(chosen, 1.0))

    def regions(*chosen):
        return by("region", dict.fromkeys(chosen, 1.0))

    def chosen(value, random):
        return by("head_set", {"chosen": value}, random)

    gap = {"clean_logit_diff": 3.0, "corrupt_logit_diff": -3.0}
    early, middle, late = layers(0, 1), layers(2, 3), layers(4, 5)
    coordinate = {
        "contrast": lambda d: pick(middle, early)(d) * pick(2, 0.1),
        "shuffled_contrast": 0.05,
        "unrotated_contrast": pick(0.1, 3),
    }
    changes = {
        "accuracy": {"accuracy": 0.9, "chance": 0.2},
        "mover-heads": gap | {"effect": lambda d: 0.2 * pick(late, early)(d), "attends": pick(0.9, 0.1)},
        "binding": {
            "top1": lambda d: (
                by("layer", {0: pick(0.3, 1)}, pick(0.95, 0.5))(d)
                + (1 - layers(0)(d)) * by("axis", {"column": pick(0.04, -0.04)})(d)
            )
        },
        "row-alignment-heads": dict.fromkeys(
            ("score", "header_score"), lambda d: pick(by("layer", {1: 0.6, 0: 0.2}), by("layer", {4: 0.02, 5: 0.02}))(d)
        ),
        "row-ablation": {
            "lost": chosen(pick(0.9, 0.1), 0.2),
            "share": chosen(pick(0.4, 0.0), 0.1),
            "baseline_share": 0.05,
        },
        "column-ablation": {"lost": chosen(pick(0.05, 0.8), 0.1)},
        "multi-row-ablation": {"lost": chosen(pick(0.9, 0.1), 0.2)},
        "coordinate-heads": coordinate,
        "multi-column-interaction": coordinate,
        "noise": {"accuracy": by("condition", pick({"delimiters before": 0}, {"filler before": 0}), 1)},
        "steering": dict.fromkeys(
            ("effect", "moved"), by("vector", dict.fromkeys(("unit", "direct", "composed"), pick(0.6, 0.0)), 0.1)
        ),
    }
    for axis, headers in (("column", (2, 4)), ("row", (4, 6))):
        changes[f"stages-{axis}-question"] = gap | {"effect": lambda d: pick(layers(0, 1, 2), late)(d)}
        changes[f"stages-{axis}-swap"] = gap | {
            "effect": lambda d, h=headers: pick(0.5, 0) * (early(d) * regions(*h)(d) + middle(d) * regions(8, 10)(d)),
            "end_effect": lambda d: pick(1, 0.1) * late(d),
        }
        changes[f"{axis}-index-patching"] = {
            "margin": 5.0,
            "loss": lambda d: pick(0.8, 0) * chosen(1, 0)(d) * by("token", {"delimiter": 1})(d),
        }
    steps = {"row": [0.02, 0.9, 0.2], "column": [0.9, -0.9, 0.2]}
    for format in ("markdown", "csv", "html"):
        changes[f"probes-{format}"] = {
            "r2": lambda d: (
                by("target", {"shuffled": 0}, 1)(d)
                * (
                    by("axis", pick({"column": 0.95}, {"column": 0.2}), pick(0.8, 0.4))(d)
                    + by("token", {"delimiter": 0.03})(d)
                )
            ),
            "position_r2": 0.3,
            "step": lambda d: (
                pick(1, -1) * xr.DataArray([steps[axis] for axis in d["axis"].values], coords=[d["axis"], d["pattern"]])
            ),
        }
    results = {name: rewritten(run[name], **measures) for name, measures in changes.items()}
    for name, other in (("multi-row-overlap", "row-alignment-heads"), ("multi-column-overlap", "coordinate-heads")):
        results[name] = cm.compare_rankings(results[other], results[pick(other, "mover-heads")], top=6)
    return Evidence(results, stage_two=range(2, 4))
