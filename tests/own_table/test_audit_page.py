import pytest

import cellmech as cm
from cellmech.analyses.own_table import attempt, audit
from cellmech.errors import InputError
from cellmech.figures.own_table.audit_summary import not_exact

MARKUP = "</script><img src=x>"
SHEET = cm.Table(["name", "city", "גיל"], [["דנה", "Oslo", "34"], [MARKUP, "Rome", ""], ["", "Riga", "27"]])


def test_the_page_tells_each_cell_by_pointer_and_by_keyboard_on_a_phone(saying, open_page, tmp_path):
    cm.audit(saying(" Oslo"), SHEET, layouts=["csv"]).save(tmp_path / "audit.html")
    page, errors, requests = open_page(tmp_path / "audit.html")
    page.set_viewport_size({"width": 390, "height": 800})
    cells = page.locator("#grid td")
    assert page.locator("#grid span").all_text_contents() == [*SHEET.header, *(t for row in SHEET.rows for t in row)]
    signs = cells.evaluate_all("cells => cells.map(cell => getComputedStyle(cell, '::before').content[1])")
    assert signs == list("✓↔↕✗··")

    cells.nth(4).hover()
    assert page.inner_text("#story") == "Not asked: its key is empty." and page.is_hidden("#command")
    page.focus("#next")
    for key in ("Tab", "ArrowDown", "ArrowLeft"):
        page.keyboard.press(key)
    assert page.inner_text("#place") == f"Row {MARKUP}, column city"
    assert "answered 'Oslo', which stands in row \u2068'דנה'\u2069, column 'city'" in page.inner_text("#story")
    assert page.inner_text('[data-mark="answered"]') == "Oslo"
    page.select_option("#layout", "csv")
    assert page.inner_text("#command") == f"cm.explain(model, table, row={MARKUP!r}, column='city', format='csv')"

    cells.nth(1).click()
    row, column = (name.bounding_box() for name in page.locator("#place bdi").all())
    assert row["x"] < column["x"] and page.evaluate("document.documentElement.scrollWidth") <= 390
    assert errors == [] and requests == []


def test_no_command_is_offered_that_explain_would_refuse(saying, open_page, tmp_path, monkeypatch):
    for module in (attempt, audit):
        monkeypatch.setattr(module, "MAX_TOKENS", 70)
    model, sheet = saying(" Oslo"), cm.Table(["name", "city"], [["Ada", "Oslo"], ["Bo", "Rome"]])
    asking = {"format": "html", "template": "{table}{column} of {row}:"}
    found = cm.audit(model, sheet, layouts=["csv"], **asking)
    with pytest.raises(InputError, match="too long to explain"):
        cm.explain(model, sheet, row="Bo", column="city", **asking)
    assert [cell["explain"] for cell in not_exact(found.result)] == [None]
    found.save(tmp_path / "audit.html")
    page, errors, _ = open_page(tmp_path / "audit.html")
    assert page.inner_text("#place") == "Row Bo, column city"
    assert "too long for cellmech explain" in page.inner_text("#story") and page.is_hidden("#command")
    page.select_option("#layout", "csv")
    assert page.inner_text("#command").startswith("cm.explain(") and not errors


def test_a_rows_name_stays_in_view_as_a_wide_sheet_scrolls(saying, open_page, tmp_path):
    wide = cm.Table(["name", *"abcdefghij"], [["Ada", *["9 000"] * 10]])
    cm.audit(saying(" Oslo"), wide, layouts=[], cells=1).save(tmp_path / "audit.html")
    page, _, _ = open_page(tmp_path / "audit.html")
    page.set_viewport_size({"width": 390, "height": 2000})
    page.evaluate("document.querySelector('.grid').scrollLeft = 150")
    on_top = """cell => {
      const box = cell.getBoundingClientRect();
      return document.elementFromPoint(box.x + box.width / 2, box.y + box.height / 2).textContent;
    }"""
    assert [name.evaluate(on_top) for name in page.locator("#grid th:first-child").all()] == ["name", "Ada"]
