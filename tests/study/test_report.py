import shutil

import pytest

import cellmech as cm


@pytest.mark.parametrize("several", [False, True])
def test_the_report_draws_offline(random_study, open_page, command, tmp_path, several):
    folders = [random_study, *([shutil.copytree(random_study, tmp_path / "<b>other")] if several else [])]
    assert command("report", *folders, "--out", tmp_path / "page.html")[0] == 0
    page, errors, requests = open_page(tmp_path / "page.html")
    figures = page.locator(".plotly-graph-div").count()
    page.wait_for_function(f"document.querySelectorAll('.js-plotly-plot .main-svg:first-child').length == {figures}")
    assert figures >= (5 if several else 50) and errors == requests == []
    if several:
        drawn = page.locator(".js-plotly-plot").evaluate_all(
            "plots => plots.flatMap(plot => plot._fullData.map(line => [...line.y ?? []]))"
        )
        ratio = cm.load_run(random_study)["attention-dynamics"].data["ratio"].sel(segment="table").values
        assert sum(line == pytest.approx(ratio.tolist(), abs=1e-3) for line in drawn) == 2
    assert page.locator("h2").first.inner_text() == "Verdicts" and page.locator("h1 b").count() == 0
    page.close()
