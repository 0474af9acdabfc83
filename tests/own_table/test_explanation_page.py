from dataclasses import replace

import numpy as np
from support.explaining import AWKWARD, MARKUP, TABLE

import cellmech as cm
from cellmech.tables.formats import FORMATS


def opacities(page):
    colours = page.locator("#grid th, #grid td").evaluate_all("cells => cells.map(cell => cell.style.backgroundColor)")
    return [float([*colour.rstrip(")").split(","), 1][3]) for colour in colours]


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
        assert page.locator("#shown-layer").text_content() == str(layer)
        np.testing.assert_allclose(opacities(page), weights / weights.max(), atol=0.02)
        page.locator("#layer").press("ArrowRight")
    assert errors == [] and requests == []


def test_the_page_draws_inside_a_notebooks_frame(saying, open_page, tmp_path):
    found = cm.explain(saying(" blue"), TABLE, row="Cy", column="color")
    (tmp_path / "cell.html").write_text(f'<meta charset="utf-8">{found._repr_html_()}', encoding="utf-8")
    page, errors, requests = open_page(tmp_path / "cell.html")
    page.frame_locator("iframe").locator("#figure-3 .hm image").wait_for(state="attached")
    assert errors == [] and requests == []


def test_the_table_is_coloured_by_contribution_for_the_answer_and_for_each_token(saying, open_page, tmp_path):
    result = cm.explain(saying(" 134"), TABLE, row="Cy", column="code").result
    by_token = result.data["token_contribution"]
    by_token = by_token.copy(data=np.random.default_rng(0).uniform(-9, 4, by_token.shape))
    data = result.data.assign(token_contribution=by_token, contribution=by_token[-1] / 2 + 2)
    cm.Explanation(replace(result, data=data)).save(tmp_path / "page.html")
    page, errors, _ = open_page(tmp_path / "page.html")
    for number, values in enumerate([data["contribution"], *by_token]):
        values = values.to_numpy().ravel()
        expected = np.where(values < 0, np.minimum(-values / values.max(), 0.3), values / values.max())
        np.testing.assert_allclose(opacities(page), expected, atol=0.02)
        page.locator("#by-attention").check()
        page.locator(".view button").nth((number + 1) % (len(by_token) + 1)).click()
    assert errors == []


# Where each of some words is first drawn in an element, from the left.
LEFT_EDGES = """(element, words) => words.map(word => {
  const texts = document.createTreeWalker(element, NodeFilter.SHOW_TEXT), range = document.createRange();
  while (!texts.nextNode().data.includes(word));
  const node = texts.currentNode, at = node.data.indexOf(word);
  range.setStart(node, at);
  range.setEnd(node, at + word.length);
  return range.getBoundingClientRect().left;
})"""


def test_right_to_left_names_stay_beside_their_own_figures(saying, open_page, tmp_path):
    table = cm.Table(("שם", "עיר", "גיל"), [("דנה", "חיפה", "34"), ("משה", "אילת", "51")])
    result = cm.explain(saying(" 51"), table, row="דנה", column="גיל").result
    binding = result.data["row_binding"] * 0 + [1, 3]
    cm.Explanation(replace(result, data=result.data.assign(row_binding=binding))).save(tmp_path / "page.html")
    page, _, _ = open_page(tmp_path / "page.html")
    page.add_style_tag(content=".finding { white-space: nowrap }")
    page.locator("summary").click()
    for element, words in (
        (page.locator(".finding", has_text="Row:"), ["משה", "75%", "דנה", "25%"]),
        (page.locator("pre"), ["משה", "אילת", "51"]),
    ):
        edges = element.evaluate(LEFT_EDGES, words)
        assert edges == sorted(set(edges))
    assert page.locator("pre").text_content() == result.provenance["prompt"]
