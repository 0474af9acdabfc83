import pytest
from support.questions import OPEN

from cellmech.analyses.questions.attention import measure_attention
from cellmech.analyses.questions.attention_answers import match_attention
from cellmech.analyses.questions.depth import measure_depth
from cellmech.analyses.questions.experts import find_experts, reroute_experts
from cellmech.analyses.questions.input_design import compare_designs, compare_formats
from cellmech.analyses.questions.masking import mask_table
from cellmech.analyses.questions.retrieval import rank_retrieval_heads
from cellmech.errors import InputError
from cellmech.tasks.questions import Limits


@pytest.mark.parametrize(
    "call",
    [
        lambda model: measure_attention(model, ["a question"]),
        lambda model: measure_attention(model, [OPEN, OPEN]),
        lambda model: measure_attention(model, [OPEN], format="yaml"),
        lambda model: measure_attention(model, [OPEN], limits=Limits(0, 5)),
        lambda model: match_attention(model, [OPEN], layers=[3]),
        lambda model: match_attention(model, [OPEN], cells=0),
        lambda model: mask_table(model, [OPEN], when="never"),
        lambda model: mask_table(model, [OPEN], bands={"none": []}),
        lambda model: mask_table(model, [OPEN], bands={"far": [9]}),
        lambda model: measure_depth(model, [OPEN], kl_threshold=0),
        lambda model: compare_formats(model, [OPEN], ("csv", "csv")),
        lambda model: compare_designs(model, [OPEN], ("csv",)),
        lambda model: find_experts(model, [OPEN], count=9),
        lambda model: reroute_experts(model, [OPEN], {0: range(7)}),
        lambda model: reroute_experts(model, [OPEN], {0: [8]}),
        lambda model: rank_retrieval_heads(model, 0),
    ],
)
def test_bad_arguments_are_refused(call, model_of):
    with pytest.raises(InputError):
        call(model_of("olmoe"))
