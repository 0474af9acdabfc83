import numpy as np

import cellmech as cm
from cellmech.analyses.lookups.answering import answer_all, ask
from cellmech.engine.generation import generate
from cellmech.engine.runner import Runner
from cellmech.engine.trace import Run
from cellmech.tasks.lookup import Lookup


def test_one_examples_many_answers_keep_to_the_budget_and_say_the_same(llama, monkeypatch):
    roomy = Runner(llama)
    asked = ask(roomy.encoder, cm.generate(1, rows=3, columns=3)[0])
    runs = [Run(asked.tokens.ids[: len(asked.tokens) - cut]) for cut in range(12)]
    expected = generate(roomy, runs, [asked.limit] * 12)
    tight, held = Runner(llama, memory=2 * roomy.budget.token_bytes * len(asked)), []
    extend = tight.extend

    def watched(traces, tokens):
        held.append(sum(trace.nbytes for trace in traces))
        extend(traces, tokens)

    monkeypatch.setattr(tight, "extend", watched)
    (answers,) = answer_all(tight, [asked], [runs])
    assert [one.tokens for one in answers] == [one.tokens for one in expected]
    assert max(held) <= tight.budget.memory < sum(one.trace.nbytes for one in expected)
    assert not any(one.trace.nbytes for one in answers)


def test_accuracy_by_group_and_size(llama, monkeypatch):
    """With a model that is right exactly on the typed tables of two rows."""
    typed, mixed = (cm.generate(12, (2, 3), 3, values=values) for values in ("typed", "mixed"))
    known = {example.table.id for example in typed if len(example.table.rows) == 2}
    monkeypatch.setattr(
        "cellmech.analyses.lookups.answering.classify", lambda e, _: "exact" if e.table.id in known else "wrong row"
    )
    data = cm.measure_accuracy(llama, {"typed": typed, "mixed": mixed}).data
    assert data["accuracy"].values.tolist() == [len(known) / 12, 0]
    assert data["accuracy_by_rows"].sel(group="typed").values.tolist() == [1, 0]
    np.testing.assert_allclose(data["share"].sum("answer_class"), 1)
    np.testing.assert_allclose(data["chance"], np.mean([1 / len(example.table.rows) for example in typed]))


def test_one_call_gives_a_frame_of_what_went_wrong(llama, monkeypatch, tmp_path):
    table = cm.Table(("Order", "Total"), [("A", "$1,717.68"), ("B", "-$5.00"), ("C", "$7.00"), ("D", "$8.00")])
    said = iter(["1717.68", "5.00", "$7.00", "7"])
    monkeypatch.setattr("cellmech.analyses.lookups.answering.first_line", lambda text: next(said))
    cm.measure_accuracy(llama, [Lookup(str(row), table, (row,), (1,)) for row in range(4)]).save(tmp_path / "a.nc")
    result = cm.load_result(tmp_path / "a.nc")
    frame = result.to_frame("outcome")[["question", "row_name", "column_name", "expected", "response", "outcome"]]
    assert frame.to_numpy().tolist() == [
        ["What is the Total for A?", "A", "Total", "$1,717.68", "1717.68", "right in another form"],
        ["What is the Total for B?", "B", "Total", "-$5.00", "5.00", "not in table"],
        ["What is the Total for C?", "C", "Total", "$7.00", "$7.00", "exact"],
        ["What is the Total for D?", "D", "Total", "$8.00", "7", "wrong row"],
    ]
    share = result.data["share"]
    assert result.data["accuracy"] == share.sel(answer_class="right in another form") == 0.25 and share.sum() == 1
    assert "right in another form" in result.figure().data[0].x
