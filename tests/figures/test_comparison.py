import numpy as np
import pytest
from support import closer_look_results as given

from cellmech.figures.comparison import COMPARISONS
from cellmech.results.saved_run import Evidence


def heights(figure):
    return {bar.name: dict(zip(bar.x, bar.y, strict=True)) for bar in figure.data}


def test_depths_are_drawn_as_the_ratios_of_clks_table_2():
    runs = {"Qwen": given.depths(36, (32, 27), (33, 31)), "Llama": given.depths(32, (26, 29), (25, 29))}
    (figure,) = COMPARISONS["effective-depth"].figures({name: Evidence(own) for name, own in runs.items()})
    cases = ["kl, tables", "kl, maths", "overlap, tables", "overlap, maths"]
    drawn = [[own[case] for case in cases] for own in heights(figure).values()]
    np.testing.assert_allclose(drawn, [[0.89, 0.75, 0.92, 0.86], [0.81, 0.91, 0.78, 0.91]], atol=0.005)


def test_each_format_and_style_gets_its_own_accuracy():
    run = Evidence(given.designs(given.paired(0.6, 0.7), given.paired(0.4, 0.5)))
    (figure,) = COMPARISONS["accuracy"].figures({"one": run})
    markdown, html = {"markdown, direct": 0.6, "markdown, chain of thought": 0.7}, {"html, direct": 0.4}
    assert heights(figure)["one"] == pytest.approx(markdown | html | {"html, chain of thought": 0.5})


def test_a_run_without_the_result_is_left_out_and_the_others_keep_their_colours():
    masked = Evidence(given.masking(60, 50, 46, 19, 7))
    both, _ = COMPARISONS["masking"].figures({"first": masked, "<b>second": masked})
    one, _ = COMPARISONS["masking"].figures({"first": Evidence(), "<b>second": masked})
    (bar,) = one.data
    assert (bar.name, list(bar.y)) == ("&lt;b&gt;second", pytest.approx([0.5, 0.46, 0.19, 0.07]))
    assert bar.marker.color == both.data[1].marker.color != both.data[0].marker.color
    assert all(compared.figures({"first": Evidence()}) == [] for compared in COMPARISONS.values())
