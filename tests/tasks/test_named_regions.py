"""Regions that a user names on a pair of plain text."""

import numpy as np
import oracle
import pytest
from hypothesis import given
from hypothesis import strategies as st

import cellmech as cm
from cellmech.errors import Excluded, InputError
from cellmech.hashing import digest

NAMES = ["start", "thing", "after thing", "verb", "after verb", "last token"]


def texts(encoded):
    names = encoded.region_names()
    return {names[number]: encoded.clean.piece(span) if span else "" for number, span in encoded.regions().items()}


def pair_of(clean, corrupt=None, **regions):
    return cm.Pair.from_text(clean, corrupt or clean.replace("value", "table"), " of", " for", regions=regions)


def with_a_gap(model, hf, pair):
    """A random model's gap has either sign."""
    encoded = pair.encode(oracle.encoder(model))
    gap = oracle.margin(hf, encoded.clean.ids, encoded) - oracle.margin(hf, encoded.corrupt.ids, encoded)
    return pair if gap > 0 else cm.Pair(pair.clean, pair.corrupt, pair.foil, pair.answer, regions=pair.regions)


@pytest.fixture
def pairs(llama, reference_of):
    """They differ in length, and in the order of their regions."""
    prompts = "What is the value for the", "the value of the row is the", "So is the value of", "A value is the"
    return [with_a_gap(llama, reference_of("llama"), pair_of(text, thing="value", verb="is")) for text in prompts]


def test_a_region_keeps_its_number_wherever_it_lies(llama, pairs):
    first, second = (texts(cm.show_regions(llama, pair)) for pair in pairs[:2])
    assert list(first) == list(second) == NAMES
    assert list(first.values())[1:] == [" value", " for", " is", " the", " the"]
    assert list(second.values())[1:] == [" value", " of the row", " is", "", " the"]


@given(st.permutations(["the", "value", "is", "of", "for"]), st.sets(st.sampled_from(["the", "is", "of", "for"])))
def test_regions_cover_every_token_once(llama, words, named):
    pair = pair_of(" " + " ".join(words), **{word: word for word in ["value", *sorted(named)]})
    encoded = cm.show_regions(llama, pair)
    assert sorted(at for span in encoded.regions().values() for at in span) == list(range(len(encoded)))
    assert all(texts(encoded)[word] == f" {word}" for word in named)


def test_the_map_of_unequal_pairs_equals_the_loop(llama, reference_of, pairs):
    hf, result = reference_of("llama"), cm.patch_regions(llama, pairs, min_gap=0)
    assert result.data["region_name"].values.tolist() == NAMES and result.figure().data
    for pair in pairs:
        encoded = pair.encode(oracle.encoder(llama))
        cache = oracle.run(hf, encoded.clean.ids)[1]["residual"]
        for word, number in ((" value", 2), (" is", 4)):
            at = encoded.clean.ids.index(*llama.tokenizer.encode(word, add_special_tokens=False))
            edits = [{layer: oracle.write(at, cache[layer][at])} for layer in range(3)]
            expected = [oracle.margin(hf, encoded.corrupt.ids, encoded, residual=edit) for edit in edits]
            found = result.data["logit_diff_by_example"].sel(example=pair.id, region=number)
            np.testing.assert_allclose(found, expected, atol=1e-4)
    chosen = cm.patch_regions(llama, pairs, regions=["verb", 2], min_gap=0).data["effect"]
    np.testing.assert_allclose(chosen, result.data["effect"].sel(region=[2, 4]), atol=1e-3)


def test_attribution_to_a_named_region_is_the_sum_over_its_positions(llama, pairs):
    named = cm.attribute_heads(llama, pairs, min_gap=0)
    assert named.data["region_name"].values.tolist() == NAMES
    assert named.provenance["task"] == {"regions": ["thing", "verb"]}
    pair = pairs[1]
    plain = cm.attribute_heads(llama, cm.Pair(pair.clean, pair.corrupt, pair.answer, pair.foil), min_gap=0)
    span = cm.show_regions(llama, pair).regions()[3]
    expected = plain.data["region_estimate"].sel(region=list(span)).sum("region")
    found = named.data["region_estimate_by_example"].sel(example=pair.id, region=3)
    assert len(span) > 1 and abs(expected).max() > 1e-3
    np.testing.assert_allclose(found, expected, atol=1e-4)


def test_an_occurrence_is_counted_among_whole_words():
    (region,) = pair_of("to store the value, go to it", to=("to", 2)).regions
    assert region.span == (23, 25)
    assert pair_of("价格是value", price="价格").regions[0].span == (0, 2)


@pytest.mark.parametrize(
    ("regions", "message"),
    [
        ({"a": "the"}, r"2 times.*\('the', 2\)"),
        ({"a": ("the", 3)}, "at most 2; got 3"),
        ({"a": ("the", 0)}, "at least 1"),
        ({"a": "table"}, "not in the clean prompt"),
        ({"a": ""}, "as its text"),
        ({"a": (0, 3)}, "as its text"),
        ({"a": "the value", "b": "value of"}, "'a' and 'b' overlap"),
        ({"start": "value"}, "another name"),
    ],
)
def test_a_region_that_is_not_one_place_is_refused(regions, message):
    with pytest.raises(InputError, match=message):
        pair_of("the value of the row", **regions)


@pytest.mark.parametrize(
    ("pair", "reason"),
    [
        (pair_of("the value of the", verb="of"), "differ outside"),
        (
            pair_of("A value for the is the", "A for the value is the", first="value", second=("the", 1)),
            "differ outside",
        ),
        (pair_of("the value of the", a="val", b="ue"), "share a token"),
        (pair_of("the value of", "the value of the", a="value"), "do not line up"),
    ],
)
def test_a_pair_whose_regions_do_not_line_up_is_excluded(llama, pair, reason):
    with pytest.raises(Excluded, match=reason):
        cm.show_regions(llama, pair).regions()


def test_pairs_with_other_names_are_not_averaged(llama, pairs):
    for other in (pair_of("the value is"), pair_of("the value is", verb="is", thing="value")):
        with pytest.raises(InputError, match="different regions"):
            cm.patch_regions(llama, [*pairs, other])


def test_regions_key_a_pairs_records_and_a_pair_without_any_keeps_its_key():
    text = "the value is"
    assert pair_of(text).id == digest([text, "the table is", " of", " for", None])
    assert len({pair.id for pair in (pair_of(text), pair_of(text, a="value"), pair_of(text, a="is"))}) == 3


@pytest.mark.parametrize(
    ("prompt", "text", "starts"),
    [
        ("Mary and John left, John said", " John", [8, 19]),
        ("to the store, to town", "to ", [0, 14]),
        ("a, b , c", ",", [1, 5]),
        ("北京很大。北京。", "北京", [0, 5]),
    ],
    ids=["space before", "space after", "mark", "no spaces"],
)
def test_occurrences_are_counted_whatever_stands_beside_an_edge_that_parts_no_word(prompt, text, starts):
    regions = pair_of(prompt, "other", first=(text, 1), second=(text, 2)).regions
    assert [region.span.start for region in regions] == starts
    with pytest.raises(InputError, match="stands 2 times"):
        pair_of(prompt, "other", either=text)
