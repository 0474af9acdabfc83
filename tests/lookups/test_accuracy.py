import numpy as np

import cellmech as cm
from cellmech.analyses.lookups.answering import answer_all, ask
from cellmech.engine.generation import generate
from cellmech.engine.runner import Runner
from cellmech.engine.trace import Run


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
