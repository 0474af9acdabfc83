"""Every CLK rule holds on the paper's own numbers, and fails on a flat or empty curve.

The paper prints the numbers of its tables, of Figure 2, and of 4.3 and 7.2. Its other figures are curves, of which only
the axes and the prose were at hand. Whatever is marked FROM THE PROSE is model-written to fit those, and not measured.
"""

from dataclasses import replace
from functools import cache, partial

import numpy as np
import pytest
from support import closer_look_results as given
from support.closer_look_results import curve
from support.results import labelled

from cellmech.claims.closer_look.common import difference
from cellmech.claims.registry import CLOSER_LOOK as CLAIMS
from cellmech.errors import NotApplicableError
from cellmech.results.saved_run import Evidence

LLAMA, QWEN = "Llama-3.1-8B", "Qwen2.5-7B"
ONES = np.ones(32)

# FROM THE PROSE of 4.1 and 4.2, within the axes of Figures 1, 5 and 6.
FIGURE_1 = {
    LLAMA: {
        "ratio": curve({0: 0.30, 4: 0.06, 12: 0.15, 20: 0.06, 31: 0.06}),
        "system_ratio": curve({0: 0.55, 4: 0.85, 12: 0.50, 20: 0.85, 31: 0.80}),
        "entropy": curve({0: 5.1, 10: 4.4, 12: 4.5, 14: 4.4, 20: 4.7, 31: 4.8}),
        "written": curve({0: 0.02, 12: 0.15, 20: 0.15, 30: 0.6, 31: 0.5}),
        "system_written": curve({0: 0.02, 31: 0.1}),
    },
    QWEN: {
        "ratio": curve({0: 0.45, 5: 0.15, 13: 0.25, 20: 0.12, 27: 0.12}),
        "system_ratio": curve({0: 0.25, 5: 0.60, 13: 0.40, 20: 0.70, 27: 0.60}),
        "entropy": curve({0: 5.2, 10: 4.1, 15: 4.0, 22: 4.4, 27: 4.7}),
        "written": curve({0: 0.5, 13: 0.8, 26: 5.0, 27: 4.0}),
        "system_written": curve({0: 0.3, 27: 1.0}),
    },
}
# FROM THE PROSE of 4.1: the right cell's share is broad at first, high in layers 10 to 15, and then spreads again.
FOCUS = {
    LLAMA: curve({0: 0.01, 7: 0.02, 10: 0.1, 15: 0.1, 20: 0.04, 31: 0.03}),
    QWEN: curve({0: 0.01, 7: 0.02, 10: 0.1, 15: 0.1, 20: 0.04, 27: 0.03}),
}
# Figure 2: points lost in each quarter, after the accuracy, which is Table 4's mean over WTQ, HiTab and AIT-QA.
FIGURE_2 = {
    LLAMA: (52.3, 50, 46, 19, 7),
    QWEN: (58.5, 54, 44, 52, 52),
    "TAMA": (66.5, 59, 56, 25, 6),
    "Table-R1-7B": (67.6, 64, 52, 60, 61),
    "Table-R1-8B": (71.0, 65, 60, 19, 4),
}
QWEN_FAMILY = (QWEN, "Table-R1-7B")
# 4.3: the top cells hold the response; accuracy given a hit; misses among errors.
SECTION_4_3 = {LLAMA: (0.530, 0.656, 0.528), QWEN: (0.439, 0.712, 0.744)}
# Table 2: layers; KL depth on tables and on maths; overlap depth on both. CLK has tables in one style, used for both.
TABLE_2 = {
    "Qwen2.5-3B": (36, (32, 27), (33, 31)),
    QWEN: (28, (25, 23), (25, 25)),
    "Qwen2.5-14B": (48, (44, 43), (44, 43)),
    LLAMA: (32, (26, 29), (25, 29)),
    "TAMA": (32, (26, 23), (25, 26)),
    "Table-R1-7B": (28, (25, 24), (25, 25)),
    "Qwen3-30B-A3B": (48, (43, 43), (45, 43)),
}
# Table 6, for the models that Table 2 lacks: layers, and overlap depth, which stands in for their KL depth too.
TABLE_6 = {
    "Llama-3.2-1B": (16, 14),
    "Llama-3.2-3B": (28, 23),
    "Qwen2.5-32B": (64, 57),
    "Qwen3-4B": (36, 24),
    "TableGPT2": (28, 25),
    "TAMA-Qwen2.5": (28, 25),
    "Table-R1-8B": (32, 24),
    "OLMoE": (16, 14),
    "DeepSeek-V2-Lite": (27, 21),
}
# Experts, and how many a token goes to. Then, FROM THE PROSE of 6 within Figure 4's axes: the entropy and the experts
# in common with maths, in early, middle and late layers.
FIGURE_4 = {
    "DeepSeek-V2-Lite": (64, 6, (4.08, 4.00, 4.05), (2, 1, 2)),
    "Qwen3-30B-A3B": (128, 8, (4.4, 4.1, 4.3), (3, 1, 3)),
    "OLMoE": (64, 8, (4.0, 3.7, 3.9), (2, 0, 2)),
}
# Table 3: Markdown directly and with reasoning, then HTML.
TABLE_3 = {
    QWEN: (62.15, 67.20, 61.35, 67.80),
    LLAMA: (56.95, 62.35, 57.95, 58.35),
    "Table-R1-7B": (69.75, 82.30, 70.30, 81.60),
    "Table-R1-8B": (70.85, 82.25, 69.90, 80.60),
    "Qwen3-30B-A3B": (66.30, 70.15, 68.35, 72.10),
}
# FROM THE PROSE of 7.1: HTML's entropy is higher "in early layers", and the states converge with depth.
HTML_RISE = {LLAMA: curve({0: 0.7, 10: 0, 31: 0}), QWEN: curve({0: 0.4, 9: 0, 27: 0})}
DISTANCE = {LLAMA: curve({0: 1, 15: 0.7, 31: 0.4}), QWEN: curve({0: 1, 15: 0.7, 27: 0.4})}
# FROM THE PROSE of 7.2, within Figure 6's axes, in points.
FIGURE_6 = {LLAMA: curve({0: 0, 5: -0.5, 14: 4, 31: 1}), QWEN: curve({0: 0, 5: -1, 14: 6, 27: 2})}
# 7.2, in points, with "layer 1" read as the second layer and as the first. The slight fall is FROM THE PROSE.
FINAL_ANSWER = {
    LLAMA: curve({0: -1, 1: 1.85, 2: -1, 31: -1}),
    f"{LLAMA}, counted from 1": curve({0: 1.85, 1: -1, 31: -1}),
    QWEN: curve({0: -1, 1: 13.56, 2: 9.12, 3: 1.52, 4: 7.45, 5: -1, 27: -1}),
}


def dynamics(model=LLAMA, **changes):
    return given.dynamics(**FIGURE_1[model] | changes)


def answers(model=LLAMA, **changes):
    """4.3 gives no accuracy, so Table 4's is taken. Nor does it give the top cell alone: that is assumed."""
    response_hit, right_if_hit, miss_if_wrong = SECTION_4_3[model]
    accuracy, hit_if_wrong = FIGURE_2[model][0] / 100, 1 - miss_if_wrong
    right_and_hit = (1 - accuracy) * hit_if_wrong * right_if_hit / (1 - right_if_hit)
    rates = {"accuracy": accuracy, "hit_if_right": right_and_hit / accuracy, "hit_if_wrong": hit_if_wrong}
    return given.answers(**{"focus": FOCUS[model], "response_hit": response_hit} | rates | changes)


def masking(model):
    return given.masking(*FIGURE_2[model])


def depths(model):
    if model in TABLE_2:
        return given.depths(*TABLE_2[model])
    layers, depth = TABLE_6[model]
    return given.depths(layers, (depth, depth), (depth, depth))


def experts(model):
    return given.experts(*FIGURE_4[model])


def format_entropy(model):
    return given.format_entropy(FIGURE_1[model]["entropy"], FIGURE_1[model]["entropy"] + HTML_RISE[model])


def styles(model, format):
    direct, reasoned = TABLE_3[model][:2] if format == "markdown" else TABLE_3[model][2:]
    return given.paired(direct / 100, reasoned / 100)


def unchanged(accuracy):
    return np.stack([given.among(given.QUESTIONS, accuracy)] * 2, axis=1)


def cases(build, models, **nulls):
    """The claim holds on what `build` makes of each model's numbers, and fails on each null."""
    reported = {model: (partial(build, model), "holds") for model in models}
    return reported | {name: (null, "fails") for name, null in nulls.items()}


def except_for(build, models, outcome="fails"):
    """The models whose own numbers in CLK do not show the finding."""
    return {model: (partial(build, model), outcome) for model in models}


def designs(model):
    return given.designs(styles(model, "markdown"), styles(model, "html"))


NO_FOCUS = {
    "flat": lambda: answers(focus=ONES * 0.01),
    "flat_and_high": lambda: answers(focus=ONES * 0.1),
    "empty": lambda: answers(focus=ONES * 0),
}
NO_LENS = {
    "flat": lambda: given.depths(32, (1, 1), (1, 1)),
    "empty": lambda: given.depths(32, (32, 32), (32, 32)),
    "empty_on_tables": lambda: given.depths(32, (32, 30), (32, 30)),
}
EVEN_MASKS = {"empty": lambda: given.masking(60, 0, 0, 0, 0), "flat": lambda: given.masking(60, 10, 10, 10, 10)}
NO_RETRIEVAL = {"flat": lambda: given.retrieval(0.03, 0.03), "empty": lambda: given.retrieval(0, 0.03)}
SAME_LAYERS = {"same_layers": lambda: given.retrieval(0.7, 0.7)}
NOT_IN_CLK = ["made up, since CLK has no such test"]

CASES = {
    "attention-finds-the-cell": cases(answers, FOCUS, **NO_FOCUS),
    "middle-layers-find-the-cell": cases(answers, FOCUS, **NO_FOCUS),
    "table-attention-is-modest": cases(
        dynamics,
        FIGURE_1,
        flat=lambda: dynamics(ratio=ONES * 0.8, system_ratio=ONES * 0.05),
        empty=lambda: dynamics(ratio=ONES * 0),
        only_the_reply_draws_more=lambda: dynamics(system_ratio=ONES * 0.02),
    ),
    "attention-narrows-in-the-middle": cases(
        dynamics, FIGURE_1, flat=lambda: dynamics(entropy=ONES * 5), empty=lambda: dynamics(entropy=ONES * 0)
    ),
    "table-contribution-grows": cases(
        dynamics,
        FIGURE_1,
        flat=lambda: dynamics(written=ONES),
        empty=lambda: dynamics(written=ONES * 0),
        the_sink_writes_more=lambda: dynamics(system_written=ONES),
    ),
    "early-layers-need-the-table": cases(masking, FIGURE_2, **EVEN_MASKS),
    "late-layers-do-without-the-table": cases(masking, FIGURE_2, **EVEN_MASKS) | except_for(masking, QWEN_FAMILY),
    "attended-cells-hold-the-response": cases(
        answers,
        SECTION_4_3,
        flat=lambda: answers(response_hit=0.2, top_cell=0.05),
        empty=lambda: answers(response_hit=0),
        twenty_cells_are_all=lambda: answers(response_hit=1, top_cell=0),
    ),
    "attention-predicts-errors": cases(
        answers,
        SECTION_4_3,
        flat=lambda: answers(hit_if_right=1, hit_if_wrong=1),
        empty=lambda: answers(hit_if_right=0, hit_if_wrong=0),
    ),
    "predictions-settle-late": cases(depths, [*TABLE_2, *TABLE_6], **NO_LENS) | except_for(depths, ["Qwen3-4B"]),
    "tables-refine-longer-than-maths": cases(depths, TABLE_2, **NO_LENS) | except_for(depths, [LLAMA, "Qwen3-30B-A3B"]),
    "answers-form-as-deep-as-in-maths": cases(
        depths, TABLE_2, **NO_LENS, far_apart=lambda: given.depths(32, (28, 28), (28, 20))
    ),
    "experts-narrow-in-the-middle": cases(
        experts,
        FIGURE_4,
        flat=lambda: given.experts(64, 8, [3.9] * 3, (2, 0, 2)),
        even_use=lambda: given.experts(64, 8, [np.log(64)] * 3, (2, 0, 2)),
    ),
    "table-experts-are-not-maths-experts": cases(
        experts, FIGURE_4, flat=lambda: given.experts(64, 8, [3.9] * 3, [4] * 3)
    ),
    "outer-layers-share-experts-with-maths": cases(
        experts,
        FIGURE_4,
        flat=lambda: given.experts(64, 8, [3.9] * 3, [4] * 3),
        empty=lambda: given.experts(64, 8, [3.9] * 3, [0] * 3),
        only_chance=lambda: given.experts(64, 8, [3.9] * 3, (1, 0, 1)),
    ),
    "table-experts-are-needed": cases(
        lambda _: given.rerouting(60, 20, 5),
        NOT_IN_CLK,
        flat=lambda: given.rerouting(60, 20, 20),
        empty=lambda: given.rerouting(60, 0, 0),
    ),
    "html-spreads-attention": cases(format_entropy, HTML_RISE, flat=lambda: given.format_entropy(ONES * 5, ONES * 5)),
    "formats-converge": cases(
        lambda model: given.format_distance(DISTANCE[model]),
        DISTANCE,
        flat=lambda: given.format_distance(ONES * 0.7),
        empty=lambda: given.format_distance(ONES * 0),
    ),
    # Equal accuracies are the finding itself, so only the empty case is a null.
    "formats-score-alike": cases(
        lambda model: given.format_accuracy(*TABLE_3[model][::2]),
        TABLE_3,
        empty=lambda: given.format_accuracy(0, 0),
        far_apart=lambda: given.format_accuracy(60, 50),
    ),
    "reasoning-draws-attention-to-the-table": cases(
        lambda model: given.attention_gain("all tokens", FIGURE_6[model]),
        FIGURE_6,
        empty=lambda: given.attention_gain("all tokens", ONES * 0),
    ),
    "reasoning-grounds-the-final-answer": cases(
        lambda model: given.attention_gain("final answer", FINAL_ANSWER[model]),
        FINAL_ANSWER,
        empty=lambda: given.attention_gain("final answer", ONES * 0),
        flat=lambda: given.attention_gain("final answer", ONES * 2),
        flat_and_low=lambda: given.attention_gain("final answer", -ONES),
    ),
    "reasoning-helps": cases(
        lambda model: given.reasoning(styles(model, "markdown")),
        TABLE_3,
        flat=lambda: given.reasoning(unchanged(0.6)),
        empty=lambda: given.reasoning(unchanged(0)),
    ),
    # Table 5 marks Llama's gain in HTML as significant, but prints 58.0 and 58.4, each give or take 2.1.
    "reasoning-helps-in-html": cases(
        designs,
        TABLE_3,
        flat=lambda: given.designs(styles(QWEN, "markdown"), unchanged(0.6)),
        empty=lambda: given.designs(unchanged(0), unchanged(0)),
    )
    | except_for(designs, [LLAMA], "inconclusive"),
    # FROM THE PROSE of E.1: "predominantly", which is taken as 20 of 32 heads.
    "retrieval-heads-carry-the-table": cases(
        lambda _: given.retrieval(20 / 32, 0.2), ["every model of Figure 9"], **NO_RETRIEVAL, **SAME_LAYERS
    ),
    "retrieval-heads-are-movers": cases(
        lambda _: given.retrieval(20 / 32, 0.2), NOT_IN_CLK, **NO_RETRIEVAL, **SAME_LAYERS
    ),
}


@cache
def reader():
    """What the gates and the presupposed claim read."""
    lookups = {"accuracy": labelled(given.among(60, 0.8)), "chance": labelled([0.2] * 60)}
    return dynamics() | answers() | given.result("accuracy", lookups)


def judge(name, results):
    return CLAIMS[name].judge(Evidence(reader() | results))


def test_every_claim_has_a_case_that_holds_and_a_flat_or_empty_one_that_fails():
    assert set(CASES) == set(CLAIMS)
    for name, own in CASES.items():
        assert "holds" in {outcome for _, outcome in own.values()}, name
        assert {own[null][1] for null in own.keys() & {"flat", "empty"}} == {"fails"}, name


@pytest.mark.slow
@pytest.mark.parametrize(("name", "case"), [(name, case) for name, own in CASES.items() for case in own])
def test_each_rule_agrees_with_the_paper_and_rejects_a_null(name, case):
    build, outcome = CASES[name][case]
    verdict = judge(name, build())
    assert verdict.outcome == outcome, str(verdict)


def test_attention_that_misses_as_often_when_right_passes_no_check_on_errors():
    area, _, misses = judge("attention-predicts-errors", answers(hit_if_right=0.2, hit_if_wrong=0.2)).checks
    assert "holds" not in (area.outcome, misses.outcome)


def test_the_gap_between_two_large_groups_has_about_the_normal_interval():
    reach = 1.96 * (0.8 * 0.2 / 700 + 0.6 * 0.4 / 800) ** 0.5
    gap = difference(labelled(given.among(700, 0.8)), labelled(given.among(800, 0.6)))
    assert gap == pytest.approx((0.2, 0.2 - reach, 0.2 + reach), abs=0.005)


@pytest.mark.parametrize("name", ["table-attention-is-modest", "table-contribution-grows"])
def test_a_result_without_the_system_prompt_is_judged_on_its_segments(name):
    (result,) = dynamics().values()
    data = result.data.drop_vars([name for name in result.data if name.startswith("system_prompt")])
    assert judge(name, {"attention-dynamics": replace(result, data=data)}).outcome == "holds"


def test_claims_without_their_subject_are_not_applicable():
    class Dense(Evidence):
        def _fetch(self, name):
            if "expert" in name:
                raise NotApplicableError("This model has no experts.")
            return super()._fetch(name)

    without_maths = {
        name: replace(result, data=result.data.drop_sel(task="maths"))
        for name, result in (depths(QWEN) | experts("OLMoE")).items()
    }
    for word, evidence in (("experts", Dense()), ("maths", Evidence(without_maths))):
        found = {name for name, claim in CLAIMS.items() if claim.judge(evidence).outcome == "not applicable"}
        assert found == {name for name in CLAIMS if word in name} != set()
