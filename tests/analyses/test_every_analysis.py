"""Each exported analysis, on a task of the user's own and on arguments as users give them."""

import inspect

import numpy as np
import pytest
import xarray as xr
from support.own_task import COLUMNS, MARKDOWN, ONE_LINE, RECORDS, SHOWN, TEMPLATE, records

import cellmech as cm
from cellmech.errors import InputError

HEADS = [(0, 1), (1, 2)]
BRIEF = cm.Limits(2, 2)
EXPERTS = "find_experts", "reroute_experts"


def vectors(model):
    return cm.fit_shift_vectors(model, cm.generate(2, 2, 6, seed=9), [1], largest=3)


# `n` makes a number: Python's, or NumPy's.
LOOKUPS = {
    "measure_accuracy": lambda n: {},
    "measure_binding": lambda n: {},
    "rank_alignment_heads": lambda n: {"axis": "row"},
    "rank_coordinate_heads": lambda n: {"heads": n(HEADS), "top": n(1)},
    "find_mechanism": lambda n: {"seed": n(1), "controls": False},
    "ablate": lambda n: {"heads": n(HEADS), "fills": ["resample"], "controls": n(1), "seed": n(1)},
    "fit_probes": lambda n: {"seed": n(1)},
    "rank_index_heads": lambda n: {"axis": "row", "seed": n(1)},
    "patch_index_heads": lambda n: {"axis": "row", "cell_heads": n(HEADS), "delimiter_heads": HEADS, "seed": n(1)},
    "inject_noise": lambda n: {"delimiters": n(1), "seed": n(1)},
    "fit_shift_vectors": lambda n: {"largest": n(2), "trials": n(2)},
    "steer": lambda n: {"shifts": n([1]), "alphas": n([2]), "compositions": n(1), "stage_two": n([1]), "seed": n(1)},
}
PAIRS = {
    "patch_regions": lambda n: {"layers": n([0, 2]), "regions": n([2, 4])},
    "patch_heads": lambda n: {"layers": n([1])},
    "patch_sites": lambda n: {"site": "k", "positions": "regions", "layers": n([1])},
    "attribute_logits": lambda n: {},
    "patch_paths": lambda n: {"to": n([(2, 1)]), "positions": n([12, 15])},
    "attribute_heads": lambda n: {"steps": n(1)},
    "search_heads": lambda n: {"top": n(1), "shortlist": n(3), "sample": n(1), "seed": n(1)},
    "measure_faithfulness": lambda n: {"heads": n(HEADS), "controls": n(1), "seed": n(1)},
    "find_circuit": lambda n: {"steps": n(0), "controls": n(1), "seed": n(1)},
}
QUESTIONS = {
    "measure_attention": lambda n: {},
    "rank_table_heads": lambda n: {},
    "match_attention": lambda n: {"layers": n([0, 1]), "cells": n(3)},
    "measure_depth": lambda n: {},
    "mask_table": lambda n: {"bands": {"first": n([0, 1])}},
    "compare_reasoning": lambda n: {},
    "compare_formats": lambda n: {"seed": n(1)},
    "compare_designs": lambda n: {},
    "find_experts": lambda n: {"count": n(2)},
    "reroute_experts": lambda n: {"experts": {n(1): n([0, 1])}, "controls": n(1), "seed": n(1)},
}
EVERY = LOOKUPS | PAIRS | QUESTIONS
# The fewest tables on which a random model gives each something to measure.
TABLES = {"find_circuit": 12, "fit_probes": 6, "rank_index_heads": 6, "rank_coordinate_heads": 6}
REFUSED = {
    "records": {"inject_noise", "fit_shift_vectors", "steer"},
    "columns": {"inject_noise", "fit_probes", "rank_index_heads", "patch_index_heads"},
}


def as_numpy(value):
    return np.array(value)[()]


@pytest.fixture
def run(model_of):
    def run(name, examples, format="markdown", n=lambda value: value, wrap=list):
        model = model_of("olmoe" if name in EXPERTS else "llama", initializer_range=0.3)
        options = EVERY[name](n)
        if name in PAIRS:
            examples = cm.counterfactuals(model, wrap(examples), "column", "question")
            options |= {} if name == "attribute_logits" else {"min_gap": 0}
        if name in QUESTIONS:
            options |= (
                {"formats": (format, "csv")} if name in ("compare_formats", "compare_designs") else {"format": format}
            )
            options["limits"] = BRIEF
        if name == "steer":
            options["vectors"] = vectors(model)
        return getattr(cm, name)(model, wrap(examples), **options)

    return run


def examples_for(name, **options):
    return cm.generate(TABLES.get(name, 2 if name in QUESTIONS else 4), 3, 5, seed=2, **options)


@pytest.mark.slow
@pytest.mark.parametrize("name", EVERY)
def test_a_copy_of_markdown_in_a_generator_with_numpys_numbers_gives_markdowns_result(run, name, tmp_path):
    expected = run(name, examples_for(name))
    run(name, examples_for(name, format=MARKDOWN), MARKDOWN, as_numpy, iter).save(tmp_path / "own.nc")
    found = cm.load_result(tmp_path / "own.nc")
    data = found.data.assign_coords(format=["markdown", "csv"]) if "format" in found.data.dims else found.data
    xr.testing.assert_allclose(data, expected.data, atol=1e-5)
    assert found.provenance["task"] == {"formats": [MARKDOWN.to_json()]} and "task" not in expected.provenance
    assert found.provenance["examples"]["seeds"] == [2]


@pytest.mark.slow
@pytest.mark.parametrize("name", EVERY)
def test_a_whole_task_of_ones_own_in_joined_lists_is_taken_and_recorded(run, name):
    format = COLUMNS if name in REFUSED["records"] else RECORDS
    format = MARKDOWN if name == "inject_noise" else format
    own = {"format": format, "templates": TEMPLATE, "transposed": True}
    if name not in QUESTIONS:
        own["demonstration"] = SHOWN
    half = TABLES.get(name, 2 if name in QUESTIONS else 8) // 2
    result = run(name, cm.generate(half, 4, 4, **own) + cm.generate(half, 5, 3, **own), format)
    task = result.provenance["task"]
    assert (task["formats"][0]["name"], task["templates"], task["transposed"]) == (format.name, [TEMPLATE], True)
    assert name in QUESTIONS or cm.Table(**task["demonstrations"][0]) == SHOWN
    assert result.provenance["examples"]["count"] > half and all(figure.data for figure in result.figures().values())


@pytest.mark.parametrize(
    ("format", "name"),
    [(format, name) for format in (RECORDS, COLUMNS) for name in sorted(REFUSED[format.name])],
    ids=str,
)
def test_a_format_that_lacks_what_an_analysis_needs_is_refused_by_name(run, format, name):
    with pytest.raises(InputError, match=f"{name} cannot take the format '{format.name}', since it needs"):
        run(name, examples_for(name, format=format))


def test_rows_with_no_lines_have_no_line_break_heads(llama):
    examples = cm.generate(6, 2, 3, format=ONE_LINE)
    assert cm.rank_index_heads(llama, examples, "row").data["r2"].notnull().all()
    with pytest.raises(InputError, match="new line"):
        cm.rank_index_heads(llama, examples, "row", at="line break")
    with pytest.raises(InputError, match="new line"):
        cm.patch_index_heads(llama, examples, "row", cell_heads=HEADS, delimiter_heads=HEADS, line_break_heads=HEADS)


@pytest.mark.parametrize("name", QUESTIONS)
def test_a_question_posed_anew_never_drops_a_part_of_ones_own(run, name):
    with pytest.raises(InputError, match="would not use these lookups' format 'records'"):
        run(name, cm.generate(1, format=RECORDS))
    with pytest.raises(InputError, match="no demonstration"):
        run(name, cm.generate(1, demonstration=SHOWN))


def test_one_question_is_followed_in_a_format_of_ones_own(llama):
    (example,) = cm.generate(1, 2, 3)
    own, expected = (cm.follow_attention(llama, example, format=one, limits=BRIEF) for one in (MARKDOWN, "markdown"))
    xr.testing.assert_allclose(own.data, expected.data, atol=1e-5)
    assert own.settings["format"] == "my markdown"


def test_a_head_is_shown_on_a_task_of_ones_own(llama):
    (example,) = cm.generate(1, 2, 3, seed=4, format=RECORDS, templates=TEMPLATE, transposed=True)
    view = cm.show_head(llama, example, HEADS[0])
    assert view.provenance["task"] == {"formats": [RECORDS.to_json()], "templates": [TEMPLATE], "transposed": True}
    assert view.provenance["examples"]["seeds"] == [4] and "".join(view.data["token"].values).endswith(example.prompt)


def test_probes_read_a_new_table_as_their_own_were_written(llama, tmp_path):
    own = {"format": RECORDS, "templates": TEMPLATE, "demonstration": SHOWN, "transposed": True}
    examples = cm.generate(6, 2, 4, **own)
    probes = cm.fit_probes(llama, examples)
    probes.save(tmp_path / "probes.nc")
    held_out = next(example for example in examples if example.id == probes.data["example"][0])
    read = cm.apply_probes(llama, tmp_path / "probes.nc", held_out.table.transposed(), format=records())
    np.testing.assert_allclose(read.data["predicted"].sel(token="cell"), probes.data["predicted"], atol=1e-3)
    for format, message in ((None, "give it to apply_probes"), (records(between=", "), "writes otherwise")):
        with pytest.raises(InputError, match=message):
            cm.apply_probes(llama, probes, SHOWN, format=format)
    with pytest.raises(InputError, match="one format at a time"):
        cm.fit_probes(llama, examples + cm.generate(2, 3, 3, **own | {"format": records(between=", ")}))


def test_every_analysis_that_takes_examples_is_listed_here():
    def takes_examples(function):
        return inspect.isfunction(function) and {"examples", "pairs", "questions"} & {
            *inspect.signature(function).parameters
        }

    assert {name for name in cm.__all__ if takes_examples(getattr(cm, name))} == {*EVERY, "counterfactuals"}
