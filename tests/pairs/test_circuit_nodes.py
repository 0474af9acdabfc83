import json
import re
from collections import Counter
from functools import cache

import numpy as np
import oracle
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.head_sets import EVERY, Loop, usable
from support.path_oracle import path_margin

import cellmech as cm
from cellmech.analyses.pairs import sweeping
from cellmech.analyses.pairs.attribution import Regions
from cellmech.analyses.pairs.circuit_edges import edge_effects, possible_edges
from cellmech.analyses.pairs.circuit_nodes import node_estimates
from cellmech.analyses.pairs.circuit_units import Nodes
from cellmech.figures.pairs.circuit_graph import drawn_edges
from cellmech.figures.registry import view
from cellmech.references.models import COUNTING, NAMING
from cellmech.results.nodes import Node, circuit_nodes

ASKED_COLUMN, ASKED_ROW, END = 12, 14, 15
MOVERS = {(f"mover {number}", END) for number in (1, 2, 3)}


@pytest.fixture(scope="module")
def circuit_of(wired):
    @cache
    def circuit(name, change, protocol="swap"):
        pairs = cm.counterfactuals(wired(name), cm.generate(8, 3, 4), change, protocol)
        return cm.find_circuit(wired(name), pairs, unit="head-region", controls=1, families={"first": [(6, 0)]})

    return circuit


def jobs(found, wiring):
    """The circuit's nodes as (job, region), and its drawn edges as (sender's job, receiver's job, port)."""
    job_of = {head: job for job, head in wiring.heads.items()}
    nodes = circuit_nodes(found)
    named = {str(node): job_of[node[:2]] for node in nodes} | {"logits": "output"}
    edges = {(named[e["sender"].item()], named[e["receiver"].item()], e["port"].item()) for e in drawn_edges(found)}
    return {(job_of[node[:2]], node.region) for node in nodes}, edges


def wired_edges(wiring, among):
    """The wiring's edges among some heads, through any MLP units between them."""
    route = list(wiring.route())

    def onward(sender):
        for edge in route:
            if edge.sender == sender:
                yield from onward(edge.receiver) if edge.port == "mlp" else [edge]

    return {(job, e.receiver, e.port) for job in among for e in onward(job) if e.receiver in {*among, "output"}}


@pytest.mark.parametrize(
    ("axis", "readers"),
    [
        ("column", {("column reader 1", ASKED_COLUMN), ("column reader 2", ASKED_COLUMN)}),
        pytest.param("row", {("row reader", ASKED_ROW)}, marks=pytest.mark.slow),
    ],
)
def test_the_circuit_of_counting_is_its_wiring(circuit_of, axis, readers):
    found = circuit_of("counting", axis)
    nodes, edges = jobs(found, COUNTING)
    assert nodes == readers | {(f"{axis} gatherer", END), (f"{axis} locator", END)} | MOVERS
    # A reader's "found" flag is a wire into the gatherer's key, but it is the same in both prompts.
    unchanged = {(reader, f"{axis} gatherer", "k") for reader, _ in readers}
    assert edges == wired_edges(COUNTING, {job for job, _ in nodes}) - unchanged
    assert float(found.data["faithfulness"]) == pytest.approx(1, abs=0.01)
    assert found.data["random_faithfulness"] < 0.01 and found.data["removal_cost"] > 0.99
    movers = found.data["edge_effect"].where(found.data["port"] == "logits", drop=True)
    assert movers.values == pytest.approx([1 / 3] * 3, abs=0.01)


@pytest.mark.slow
def test_the_rival_is_found_to_label_its_cells_and_its_decoy_is_left_out(circuit_of):
    nodes, edges = jobs(circuit_of("naming", "column"), NAMING)
    assert nodes == {("column labeller", 8), ("column labeller", 10)} | MOVERS
    assert edges == wired_edges(NAMING, {job for job, _ in nodes})


def test_the_graph_places_regions_across_and_layers_upwards(circuit_of, tmp_path):
    circuit_of("counting", "column").save(tmp_path / "circuit.nc")
    found = cm.load_result(tmp_path / "circuit.nc")
    assert set(found.figures()) == {"graph", "curve", "removal"}
    boxes = {box.text: box for box in found.figure().layout.annotations}
    reader, gatherer, mover = boxes["L3H1"], boxes["L4H1"], boxes["L6H0"]
    assert reader.x < gatherer.x and reader.y < gatherer.y < mover.y < boxes["<b>logits</b>"].y
    assert len({(box.x, box.y) for box in boxes.values()}) == 8 and "first" in mover.hovertext
    assert sum("→" in (trace.hovertemplate or "") for trace in found.figure().data) == 9
    # The 14 regions from the first swapped header on, and in the last layer only the end.
    assert f"These 7 of {4 * (8 * 14 + 1)} nodes keep 1.00" in view(found).finding(found)


def kept_by_the_loop(loop, nodes):
    def replace_others(layer):
        def edit(z):
            for region, span in loop.pair.regions().items():
                for head in range(4):
                    if (layer, head, region) not in nodes:
                        z[span, head] = loop.z["corrupt"][layer][span, head]

        return edit

    margin = oracle.margin(loop.hf, loop.ids["clean"], loop.pair, z={n: replace_others(n) for n in range(3)})
    return margin - loop.corrupt


def test_a_circuit_is_reported_on_other_pairs_as_the_loop_measures_it(model_of, reference_of):
    model = model_of("olmoe")
    pairs = usable(model, 6)
    found = cm.find_circuit(model, pairs, 0.5, unit="head-region", top=3, controls=1, steps=2, min_gap=0)
    tested, data, nodes = set(found.data["table"].values), found.data, circuit_nodes(found)
    assert len(tested) == 3 and not tested & set(found.provenance["chosen_on"])
    loops = [Loop(model, reference_of("olmoe"), pair) for pair in pairs if pair.table_id in tested]

    def kept(nodes):
        return sum(kept_by_the_loop(loop, set(nodes)) for loop in loops) / sum(o.clean - o.corrupt for o in loops)

    random = [tuple(node) for node in found.provenance["node_sets"]["random 1"]]
    assert float(data["faithfulness"]) == pytest.approx(kept(nodes), abs=2e-3)
    assert float(data["random_faithfulness"]) == pytest.approx(kept(random), abs=2e-3)
    assert float(data["curve"].sel(size=len(nodes))) == pytest.approx(kept(nodes), abs=2e-3)
    lost = [kept(nodes) - kept(set(nodes) - {node}) for node in nodes[:3]]
    assert data["necessity"][:3].values == pytest.approx(lost, abs=2e-3)
    assert len(nodes) > 3 and data["necessity"][3:].isnull().all()


def test_every_edge_is_what_four_plain_passes_give(model_of, reference_of):
    llama, plain = (made("llama", initializer_range=0.1) for made in (model_of, reference_of))
    (pair,) = pairs = cm.counterfactuals(llama, cm.generate(8, 4, 4), "column")[:1]
    analysis = sweeping.begin(llama, "node-circuit", pairs, "noise", 0)
    edges = list(possible_edges([Node(0, 1, 11), Node(1, 2, 11), Node(1, 0, END), Node(2, 3, END)]))
    # Into q only within a region, and into k and v from anywhere below.
    assert Counter(edge.port for edge in edges) == {"q": 2, "k": 5, "v": 5, "logits": 4}
    loop, expected = Loop(llama, plain, pair), []
    spans = {number: slice(span.start, span.stop) for number, span in loop.pair.regions().items()}
    for sender, receiver, port in edges:
        to, heard_at = ([(*receiver[:2], port)], spans[receiver.region]) if receiver else ([], None)
        margin = path_margin(loop.hf, loop.pair, sender[:2], to, spans[sender.region], heard_at)
        expected.append(loop.clean - margin)
    found = edge_effects(analysis, nodes_of(llama, pairs), pairs, edges)["edge_effect"]
    lost = found.values * (loop.clean - loop.corrupt)
    assert lost == pytest.approx(expected, rel=1e-3, abs=5e-6) and (np.abs(expected) > 2e-5).sum() > 8


@pytest.mark.model
@pytest.mark.parametrize("memory", [None, 1])
def test_a_nodes_estimate_is_the_slope_that_the_loop_has(memory, llama, reference_of):
    (pair,) = pairs = usable(llama, 6)[:1]
    analysis = sweeping.begin(llama, "node-circuit", pairs, "noise", 0, memory=memory, steps=0)
    nodes, loop = nodes_of(llama, pairs), Loop(llama, reference_of("llama"), pair)
    slopes, _ = node_estimates(analysis, nodes, pairs)
    for index in np.argsort(-abs(slopes.values[0]))[:3]:
        *head, region = nodes.every[index]
        up, down = (loop.effect([head], "noise", loop.pair.regions()[region], share) for share in (0.02, -0.02))
        assert float(slopes[0, index]) == pytest.approx((up - down) / 0.04, rel=0.02)
    # The points of a path share one backward pass unless memory is short, and either way they add up to its effect.
    integrated, _ = node_estimates(analysis.with_settings(steps=5), nodes, pairs)
    assert float(integrated.sum()) == pytest.approx(1, abs=0.02)


def nodes_of(model, pairs):
    analysis = sweeping.begin(model, "node-circuit", pairs, "noise", 0)
    return Nodes(analysis, pairs, Regions.of(analysis, pairs))


def test_the_nodes_that_can_have_an_effect_are_those_that_do(llama, reference_of):
    pair = cm.counterfactuals(llama, cm.generate(8, 3, 3), "column", "question")[0]
    loop = Loop(llama, reference_of("llama"), pair)
    moving = set()
    for region, span in loop.pair.regions().items():
        moving |= {(*head, region) for head in EVERY[::4] if abs(loop.effect([head], "noise", span)) > 0}
    assert {node for node in nodes_of(llama, [pair]).every if node.head == 0} == moving


@given(st.data())
def test_a_random_set_has_as_many_other_nodes_in_each_place(llama, data):
    nodes = nodes_of(llama, usable(llama, 6)[:1])
    chosen = data.draw(st.lists(st.sampled_from(nodes.every), unique=True, max_size=60))
    drawn = nodes.matched(chosen, data.draw(st.integers(0, 9)))
    places = Counter((node.layer, node.region) for node in chosen)
    assert Counter((node.layer, node.region) for node in set(drawn)) == places
    assert len(set(drawn) & set(chosen)) == sum(max(0, 2 * count - 4) for count in places.values())


def text_pairs(model, examples):
    made = cm.counterfactuals(model, examples, "row", "question")
    return [cm.Pair.from_text(pair.clean, pair.corrupt, pair.answer, pair.foil) for pair in made]


def test_plain_text_has_nodes_at_positions(wired):
    model = wired("counting")
    pairs = text_pairs(model, [e for e in cm.generate(24, 3, 3) if e.template == 0][:4])
    found = cm.find_circuit(model, pairs, unit="head-region", controls=1)
    encoded = cm.show_regions(model, pairs[0])
    (asked,) = np.flatnonzero(np.not_equal(encoded.clean.ids, encoded.corrupt.ids))
    last = len(encoded) - 1
    at_last = {(job, last) for job in ("row gatherer", "row locator", "mover 1", "mover 2", "mover 3")}
    assert jobs(found, COUNTING)[0] == {("row reader", asked)} | at_last


def test_named_regions_line_up_prompts_of_any_length(wired):
    model, pairs = wired("counting"), []
    for pair in cm.counterfactuals(model, cm.generate(4, (3, 6), 3), "row", "question"):
        asked = pair.origin.clean
        name = asked.table.rows[asked.cell[0]][asked.table.key]
        place = name, len(re.findall(rf"\b{name}\b", pair.clean))
        pairs.append(cm.Pair.from_text(pair.clean, pair.corrupt, pair.answer, pair.foil, regions={"row": place}))
    assert len({len(pair.clean) for pair in pairs}) > 1
    found = cm.find_circuit(model, pairs, unit="head-region", controls=1)
    places = dict(zip(found.data["node"].values, found.data["region_name"].values, strict=True))
    assert places.pop(str(Node(*COUNTING.heads["row reader"], 2))) == "row"
    assert list(places.values()) == ["last token"] * 5


def test_the_command_prints_the_nodes_and_saves_the_circuit(command, wired_folder, tmp_path):
    search = ["circuit", "--unit", "head-region", "--model", wired_folder("counting"), "--protocol", "question"]
    small = ["--change", "row", "--tables", "4", "--rows", "3", "--columns", "3", "--controls", "1"]
    status, printed, said = command(*search, *small, "--format", "json", "--out", str(tmp_path / "row.nc"))
    rows, saved = json.loads(printed), cm.load_result(tmp_path / "row.nc")
    assert status == 0 and [(row["layer"], row["head"], row["region"]) for row in rows] == circuit_nodes(saved)
    assert [row["score"] for row in rows] == pytest.approx([1, 1, 1, 1 / 3, 1 / 3, 1 / 3], abs=0.01)
    assert {row["region_name"] for row in rows} == {"asked row", "end"} and "strongest edges" in said[-1]
    for flags, message in [(["--unit", "node"], "head-region"), ([*search[1:3], "--run", "x"], "leave out --run")]:
        status, _, said = command("circuit", *flags)
        assert status == 1 and message in said[0]


def test_bad_input(wired, circuit_of):
    model = wired("counting")
    ragged = text_pairs(model, cm.generate(6, (3, 6), 3))
    pairs = cm.counterfactuals(model, cm.generate(4, 3, 3), "row")
    for message, call in [
        ("head, head-region|'head', 'head-region'", lambda: cm.find_circuit(model, pairs, unit="node")),
        ("no regions in common", lambda: cm.find_circuit(model, ragged, unit="head-region")),
        ("top says among how many nodes", lambda: cm.find_circuit(model, pairs, top=5)),
        ("top", lambda: cm.find_circuit(model, pairs, unit="head-region", top=0)),
        ("does not rank heads", lambda: cm.measure_faithfulness(model, pairs, circuit_of("counting", "column"))),
        ("Too few pairs", lambda: cm.find_circuit(model, pairs[:3], unit="head-region")),
    ]:
        with pytest.raises(cm.CellmechError, match=message):
            call()
