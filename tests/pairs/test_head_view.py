import re

import numpy as np
import pytest
import torch
from support.explaining import AWKWARD, MARKUP

import cellmech as cm
from cellmech.analyses.pairs import head_view
from cellmech.errors import InputError
from cellmech.references.models import COUNTING
from cellmech.tasks.lookup import Lookup

HEAD = (1, 2)
TEXT = "When Mary and John went to the store, John gave a drink to"
PAIR = cm.Pair.from_text(TEXT, TEXT.replace(", John", ", Mary"), " Mary", " John")


def ids_of(model, text):
    return torch.tensor([model.tokenizer.encode(text, add_special_tokens=False)])


def test_attention_is_that_of_plain_transformers(architecture, model_of, reference_of):
    model = model_of(architecture)
    view = cm.show_head(model, TEXT, HEAD)
    pattern = reference_of(architecture)(ids_of(model, TEXT), output_attentions=True).attentions[1][0, 2]
    np.testing.assert_allclose(view.data["attention"], pattern, atol=1e-5)
    assert "".join(view.data["token"].to_numpy()) == TEXT


@pytest.mark.parametrize("position", [-1, 3])
def test_promoted_tokens_are_those_of_a_calculation_by_hand(llama, reference_of, position):
    reference, seen = reference_of("llama"), {}
    projection, norm = reference.model.layers[1].self_attn.o_proj, reference.model.norm
    with (
        projection.register_forward_pre_hook(lambda module, inputs: seen.update(z=inputs[0][0, position])),
        norm.register_forward_pre_hook(lambda module, inputs: seen.update(final=inputs[0][0, position])),
    ):
        reference(ids_of(llama, TEXT))
    written = projection.weight[:, 32:48] @ seen["z"][32:48]
    logits = reference.lm_head.weight @ (norm.weight * written / seen["final"].square().mean().sqrt())
    data = cm.show_head(llama, TEXT, HEAD, position=position).data
    for end, largest in (("promoted", True), ("suppressed", False)):
        changes, ids = (logits - logits.mean()).topk(10, largest=largest)
        np.testing.assert_allclose(data[end], changes, atol=1e-3)
        assert data[f"{end}_token"].to_numpy().tolist() == [llama.tokenizer.decode([token]) for token in ids]


def test_a_wired_mover_reads_the_asked_cell_and_promotes_its_value(wired):
    model = wired("counting")
    pairs = cm.counterfactuals(model, cm.generate(3, 4, 4))
    mover = COUNTING.heads["mover 1"]
    for pair in pairs:
        view, (row, column) = cm.show_head(model, pair, mover), pair.origin.clean.cell
        assert view.data["cell_attention"].sel(row=row, column=column) > 0.9
        assert view.data["promoted_token"][0].item().strip() == pair.answer.strip()
        assert view.data["logit_diff"] > 1
    first_layer = cm.show_head(model, pair, (0, 0))
    assert abs(first_layer.data["logit_diff"]) < 0.01


def test_a_long_prompt_keeps_the_attention_around_the_position(llama, monkeypatch):
    whole = cm.show_head(llama, TEXT, HEAD).data["attention"]
    monkeypatch.setattr(head_view, "MOST_WEIGHTS", 4 * len(whole))
    for position in (0, 7, len(whole) - 1):
        part = cm.show_head(llama, TEXT, HEAD, position=position).data["attention"]
        assert len(part) == 4 and position in part["query"]
        np.testing.assert_allclose(part, whole.sel(query=part["query"]), atol=1e-6)


def test_tokens_keep_their_spaces_and_split_characters_stand_once(model_of):
    view = cm.show_head(model_of("llama", style="sentencepiece"), "a 猫 b", HEAD)
    pieces = view.data["token"].to_numpy().tolist()
    assert pieces[0] == "<|begin|>" and "".join(pieces).count("猫") == 1 and pieces[-1] == " b"


def test_a_saved_view_opens_and_draws(llama, tmp_path):
    view = cm.show_head(llama, cm.counterfactuals(llama, cm.generate(1, 4, 4))[0], HEAD)
    view.save(tmp_path / "head.nc")
    opened = cm.load_result(tmp_path / "head.nc")
    assert opened.data.equals(view.data) and list(opened.figures()) == ["attention", "cells", "promoted"]
    assert "L1H2" in repr(view)


def test_a_hook_on_the_stream_leaves_the_attention_and_says_what_is_missing(llama):
    hooks = cm.hooks.add_vector(llama, 1, torch.ones(64))
    with llama.hooks(fwd_hooks=hooks), pytest.warns(cm.CellmechWarning) as caught:
        view = cm.show_head(llama, TEXT, HEAD)
        _, cache = llama.run_with_cache(ids_of(llama, TEXT), names_filter="blocks.1.attn.hook_pattern")
    np.testing.assert_allclose(view.data["attention"], cache["pattern", 1][0, 2], atol=1e-5)
    assert any("leaves out what the head writes" in str(warning.message) for warning in caught)
    assert "promoted" not in view.data and "is left out" in view.to_html()


@pytest.mark.parametrize(
    ("example", "head", "position", "message"),
    [
        (TEXT, (3, 0), -1, "no layer 3"),
        (TEXT, (0, 4), -1, "no head 4"),
        (TEXT, (1.5, 0), -1, "whole number"),
        (TEXT, 3, -1, r"\(layer, head\)"),
        (TEXT, HEAD, 500, "no position 500"),
        ("", HEAD, -1, "empty"),
        ("word " * 3000, HEAD, -1, "longer than the model's context"),
        ([PAIR], HEAD, -1, "one lookup, one pair or one text"),
    ],
    ids=["layer", "head", "fraction", "number", "position", "empty", "long", "list"],
)
def test_bad_input(llama, example, head, position, message):
    with pytest.raises(InputError, match=message):
        cm.show_head(llama, example, head, position=position)


def opacities(elements):
    colours = elements.evaluate_all("all => all.map(one => one.style.backgroundColor)")
    return np.array([float([*colour.rstrip(")").split(","), 1][3]) for colour in colours])


def test_hovering_in_a_notebooks_frame(llama, open_page, tmp_path):
    view = cm.show_head(llama, Lookup("awkward", AWKWARD, (0,), (1,)), HEAD)
    (tmp_path / "cell.html").write_text(f'<meta charset="utf-8">{view._repr_html_()}', encoding="utf-8")
    page, errors, requests = open_page(tmp_path / "cell.html")
    frame = page.frame_locator("iframe")
    tokens, cells = frame.locator("#tokens span"), frame.locator("#grid th, #grid td")
    tokens.first.wait_for()
    assert cells.all_text_contents() == [text for row in (AWKWARD.header, *AWKWARD.rows) for text in row]
    assert MARKUP in frame.locator("#tokens").text_content() and frame.locator("img").count() == 0

    attention, shares = view.data["attention"].to_numpy(), view.data["cell_attention"].to_numpy().ravel()
    darkest = max(attention[-1, 1:].max(), shares.max())
    np.testing.assert_allclose(opacities(cells), shares / darkest, atol=0.01)
    tokens.nth(9).hover()
    np.testing.assert_allclose(opacities(tokens)[1:], attention[9, 1:] / attention[9, 1:].max(), atol=0.01)
    assert "(9) gives" in frame.locator("#status").text_content()
    frame.locator("h1").hover()
    assert f"({len(attention) - 1}) gives" in frame.locator("#status").text_content()
    assert errors == [] and requests == []

    # A code host drops the frame, and shows what is left.
    assert not page.locator("table").first.is_visible()
    (tmp_path / "host.html").write_text(
        re.sub("(?s)<iframe.*</iframe>", "", (tmp_path / "cell.html").read_text("utf-8")), "utf-8"
    )
    page.goto((tmp_path / "host.html").as_uri())
    first = page.locator("tr").nth(1).locator("td").all_inner_texts()
    assert first[1:3] == [str(attention[-1].argmax()), f"{attention[-1].max():.1%}"]
    assert MARKUP in page.locator("table").last.text_content() and page.locator("img").count() == 0


def test_a_frame_that_is_shown_late_has_the_chosen_token_in_sight(llama, open_page, tmp_path):
    expect = pytest.importorskip("playwright.sync_api").expect
    view = cm.show_head(llama, cm.generate(1, 14, 4)[0], HEAD)
    (tmp_path / "cell.html").write_text(f'<meta charset="utf-8"><main hidden>{view._repr_html_()}</main>', "utf-8")
    page, errors, _ = open_page(tmp_path / "cell.html")
    page.set_viewport_size({"width": 900, "height": 1600})
    page.evaluate("document.querySelector('main').hidden = false")
    frame = page.frame_locator("iframe")
    tokens = frame.locator("#tokens span")
    expect(tokens.last).to_be_in_viewport(timeout=30_000)
    expect(tokens.first).not_to_be_in_viewport()
    frame.locator("#position").fill("0")
    expect(tokens.first).to_be_in_viewport(timeout=30_000)
    assert errors == []


def test_a_saved_page_of_part_of_a_long_text(llama, open_page, tmp_path, monkeypatch):
    monkeypatch.setattr(head_view, "MOST_WEIGHTS", 400)
    view = cm.show_head(llama, f"</script>{MARKUP} {TEXT}", HEAD, position=30)
    view.save(tmp_path / "head.html")
    page, errors, requests = open_page(tmp_path / "head.html")
    weights = view.data["attention"].sel(query=30).to_numpy()[1:]
    np.testing.assert_allclose(opacities(page.locator("#tokens span"))[1:], weights / weights.max(), atol=0.01)
    assert page.locator("#promoted span").count() == 10 and errors == [] and requests == []
