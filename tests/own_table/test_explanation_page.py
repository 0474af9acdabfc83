import numpy as np
from support.explaining import AWKWARD, MARKUP, TABLE

import cellmech as cm
from cellmech.tables.formats import FORMATS


def test_regions_display_in_a_notebook(llama):
    (pair,) = cm.counterfactuals(llama, cm.generate(1, 4, 4))
    assert pair.answer.strip() in cm.show_regions(llama, pair)._repr_html_()


def test_the_page_in_a_browser(saying, open_page, tmp_path):
    found = cm.explain(saying(" blue"), AWKWARD, row=MARKUP, column=MARKUP, compare_formats=True)
    found.save(tmp_path / "page.html")
    page, errors, requests = open_page(tmp_path / "page.html")
    for number, mark in enumerate([".bars .point", ".bars .point", ".scatterlayer .point", ".hm image"]):
        page.wait_for_selector(f"#figure-{number} {mark}", state="attached")
    cells = page.locator("#grid th, #grid td")
    assert cells.all_text_contents() == [text for row in (AWKWARD.header, *AWKWARD.rows) for text in row]
    assert page.locator("img").count() == 0
    assert any(label.startswith(MARKUP[:20]) for label in page.locator("#figure-0 .ytick").all_text_contents())
    assert page.locator("#formats tr").count() == 1 + len(FORMATS)

    page.locator("#layer").press("Home")
    for layer, weights in enumerate(found.result.data["attention"].to_numpy().reshape(3, -1)):
        colours = cells.evaluate_all("cells => cells.map(cell => cell.style.backgroundColor)")
        opacity = [float([*colour.rstrip(")").split(","), 1][3]) for colour in colours]
        assert page.locator("#shown-layer").text_content() == str(layer)
        np.testing.assert_allclose(opacity, weights / weights.max(), atol=0.02)
        page.locator("#layer").press("ArrowRight")
    assert errors == [] and requests == []


def test_the_page_draws_inside_a_notebooks_frame(saying, open_page, tmp_path):
    found = cm.explain(saying(" blue"), TABLE, row="Cy", column="color")
    (tmp_path / "cell.html").write_text(f'<meta charset="utf-8">{found._repr_html_()}', encoding="utf-8")
    page, errors, requests = open_page(tmp_path / "cell.html")
    page.frame_locator("iframe").locator("#figure-3 .hm image").wait_for(state="attached")
    assert errors == [] and requests == []
