from dataclasses import replace

import numpy as np
import oracle
import pytest
import tiny
import torch

import cellmech as cm
from cellmech.analyses.lookups.coordinate_contrasts import interaction
from cellmech.analyses.lookups.coordinate_keys import unrotated
from cellmech.analyses.lookups.coordinates import KEY_SHARE
from cellmech.engine.readouts import checked
from cellmech.engine.runner import Runner
from cellmech.errors import NotApplicableError
from cellmech.tasks.splits import split

YARN = {"rope_type": "yarn", "rope_theta": 1e4, "factor": 4.0, "original_max_position_embeddings": 512}


def check_rebuilt_attention(model, hf):
    runner = Runner(model)
    (trace,) = runner.read([runner.encoder.encode(cm.generate(1, 3, 3)[0].prompt)])
    everywhere, expected = (
        list(range(len(trace))),
        oracle.run(hf, trace.tokens, output_attentions=True)[0].attentions,
    )
    future = torch.ones(len(trace), len(trace), dtype=torch.bool).triu(1)
    for layer in range(3):
        queries, keys = (unrotated(trace, site, layer, everywhere) for site in ("query", "key"))
        rotation = checked.rotation(trace, layer)
        scores = interaction(rotation, queries, everywhere, keys, everywhere).cpu() * rotation.score_scale
        torch.testing.assert_close(
            scores.masked_fill(future, -torch.inf).softmax(-1), expected[layer][0], atol=1e-5, rtol=0
        )
    # At layer 0 a vector depends only on its token, unless some rotation is left in it.
    same = [at for at in everywhere if trace.tokens[at] == trace.tokens[-1]]
    for site in ("query", "key"):
        vectors = unrotated(trace, site, 0, same)
        assert len(same) > 2 and (vectors - vectors[0]).abs().max() < 1e-4


@pytest.mark.parametrize("architecture", [name for name in tiny.LOADABLE if name != "gpt2"])
def test_unrotated_queries_and_keys_rebuild_the_real_attention(architecture, model_of, reference_of):
    check_rebuilt_attention(model_of(architecture), reference_of(architecture))


@pytest.mark.skipif(tiny.HOOKED, reason="HookedTransformer has no YaRN for this architecture")
def test_yarns_gain_is_taken_off_too(tmp_path):
    hf = tiny.build("qwen2", rope_parameters=YARN, attn_implementation="eager")
    model = cm.load_model(tiny.save(hf, tmp_path))
    check_rebuilt_attention(model, hf)
    (trace,) = Runner(model).read([oracle.encoder(model).encode("What is the")])
    block = hf.model.layers[0]
    expected = block.self_attn.q_proj(block.input_layernorm(hf.model.embed_tokens(torch.tensor(trace.tokens[-1]))))
    torch.testing.assert_close(
        unrotated(trace, "query", 0, [len(trace) - 1]).flatten().cpu(), expected, atol=1e-5, rtol=0
    )


@pytest.mark.parametrize(("task", "query_at"), [("single", "column"), ("multi-column", "column"), ("single", "last")])
def test_equation_5_by_hand(model_of, reference_of, task, query_at):
    """On qwen3, which has grouped keys and a norm, from the outputs of its own norms."""
    model, hf, examples = model_of("qwen3"), reference_of("qwen3"), cm.generate(20, 2, 4, task=task)
    attention, seen = hf.model.layers[1].self_attn, {}
    keys, queries = {c: [] for c in (1, 2, 3)}, {c: [] for c in (1, 2, 3)}
    for_keys = split(examples, KEY_SHARE, salt="keys")[0]
    with (
        attention.q_norm.register_forward_hook(lambda m, i, out: seen.update(q=out[0])),
        attention.k_norm.register_forward_hook(lambda m, i, out: seen.update(k=out[0])),
    ):
        for example in examples:
            tokens = oracle.encoder(model).encode(example.prompt)
            oracle.run(hf, tokens.ids)
            for c in keys if example in for_keys else ():
                keys[c].append(seen["k"][tokens.positions(("cell", 0, c)) + tokens.positions(("cell", 1, c))].mean(0))
            for c in () if example in for_keys else example.columns:
                queries[c].append(seen["q"][tokens.positions(("column", c)) if query_at == "column" else [-1]].mean(0))
        # The last table's question, with its columns moved on by each step in turn.
        last, by_name = [one for one in examples if one not in for_keys][-1], {}
        for step in range(3):
            moved = replace(last, columns=tuple((c - 1 + step) % 3 + 1 for c in last.columns))
            tokens = oracle.encoder(model).encode(moved.prompt)
            oracle.run(hf, tokens.ids)
            for name, c in enumerate(moved.columns):
                by_name[name, c] = seen["q"][tokens.positions(("column", c)) if query_at == "column" else [-1]].mean(0)
    q, k = (torch.stack([torch.stack(side[c]).mean(0) for c in (1, 2, 3)]) for side in (queries, keys))
    k = k[:, [0, 0, 1, 1]]
    cos, sin = (table[0, :, None] for table in hf.model.rotary_emb(q, torch.tensor([[1, 2, 3]])))

    def matrix(q, k, turn=True):
        q, k = (x * cos + torch.cat([-x[..., 16:], x[..., :16]], -1) * sin if turn else x for x in (q, k))
        return torch.einsum("jhd,lhd->hjl", q, k) / 32**0.5

    def contrast(scores):
        diagonal = torch.eye(3, dtype=torch.bool)
        return scores[:, diagonal].mean(1) - scores[:, ~diagonal].mean(1)

    data = cm.rank_coordinate_heads(model, examples, query_at=query_at).data.sel(layer=1)
    np.testing.assert_allclose(data["interaction"].sel(variant="rotated"), matrix(q, k), atol=1e-4)
    np.testing.assert_allclose(data["contrast"], contrast(matrix(q, k)), atol=1e-4)
    np.testing.assert_allclose(data["unrotated_contrast"], contrast(matrix(q, k, turn=False)), atol=1e-4)
    shuffles = [contrast(matrix(q, k.roll(by, 0))) for by in range(3)]
    np.testing.assert_allclose(data["shuffled_contrast"], sum(shuffles) / 3, atol=1e-4)

    # The last table is the 7th to be asked on the testing side, whose 3 key tables take turns: so it meets the first.
    assert for_keys[1] == examples[3]
    k = torch.stack([keys[c][1] for c in (1, 2, 3)])[:, [0, 0, 1, 1]]

    def parts(q):
        whole, still = contrast(matrix(q, k)), contrast(matrix(q, k, turn=False))
        keys_shuffled = sum(contrast(matrix(q, k.roll(by, 0))) for by in range(3)) / 3
        queries_shuffled = sum(contrast(matrix(q.roll(by, 0), k)) for by in range(3)) / 3
        both = sum(contrast(matrix(q.roll(one, 0), k.roll(other, 0))) for one in range(3) for other in range(3)) / 9
        return torch.stack([whole - keys_shuffled - queries_shuffled + both, still, whole - both - still])

    each = torch.stack([parts(torch.stack([by_name[name, c] for c in (1, 2, 3)])) for name in range(len(last.columns))])
    own = data.sel(example=last.id)
    names = "specific_contrast", "unrotated_specific_contrast", "rotation_gain"
    for name, expected in zip(names, each.mean(0), strict=True):
        np.testing.assert_allclose(own[f"{name}_by_example"], expected, atol=1e-5)
    np.testing.assert_allclose(data["strength"], abs(data["specific_contrast"]), atol=1e-7)
    if task == "multi-column":
        np.testing.assert_allclose(own["later_specific_contrast_by_example"], each[1:, 0].mean(0), atol=1e-5)


def test_without_rope_or_tables_there_is_no_number(model_of, llama):
    with pytest.raises(NotApplicableError, match="RoPE"):
        cm.rank_coordinate_heads(model_of("gpt2"), cm.generate(20, 3, 4))
    with pytest.raises(cm.CellmechError, match="Too few tables"):
        cm.rank_coordinate_heads(llama, cm.generate(2, 3, 4))


def test_ranking_on_some_tables_takes_no_sign_from_the_others(llama):
    ranking = cm.rank_coordinate_heads(llama, cm.generate(20, 2, 4))
    some = sorted(ranking.tables)[:5]
    data = ranking.data.isel(example=ranking.data["table"].isin(some))
    signed = data["specific_contrast_by_example"].weighted(data["weight"]).mean("example")
    assert (np.sign(signed) != np.sign(ranking.data["specific_contrast"])).any()
    np.testing.assert_allclose(ranking.among(some).data["strength"], abs(signed), atol=1e-7)
