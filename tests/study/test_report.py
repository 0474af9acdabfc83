import shutil

import pytest

import cellmech as cm

# Charts are drawn as the reader nears them, and all at once before printing.
DRAW_ALL = "dispatchEvent(new Event('beforeprint'))"


@pytest.mark.parametrize("several", [False, True])
def test_the_report_draws_offline(random_study, open_page, command, tmp_path, several):
    folders = [random_study, *([shutil.copytree(random_study, tmp_path / "<b>other")] if several else [])]
    assert command("report", *folders, "--out", tmp_path / "page.html")[0] == 0
    page, errors, requests = open_page(tmp_path / "page.html")
    figures = page.locator(".plate").count()
    page.evaluate(DRAW_ALL)
    page.wait_for_function(f"document.querySelectorAll('.js-plotly-plot .main-svg:first-child').length == {figures}")
    assert figures >= (5 if several else 50) and errors == requests == []
    assert page.locator(".plate figcaption", has_text="What it shows here.").count() == figures
    if several:
        drawn = page.locator(".js-plotly-plot").evaluate_all(
            "plots => plots.flatMap(plot => plot._fullData.map(line => [...line.y ?? []]))"
        )
        ratio = cm.load_run(random_study)["attention-dynamics"].data["ratio"].sel(segment="table").values
        assert sum(line == pytest.approx(ratio.tolist(), abs=1e-3) for line in drawn) == 2
    assert page.locator("h1 b, th b").count() == 0 and ("<b>other" in page.locator("h1").inner_text()) == several
    page.close()
