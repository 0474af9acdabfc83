"""Tiny models of each architecture, with random weights and tokenizers trained on the spot."""

from copy import deepcopy
from functools import cache
from importlib.metadata import version

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast

from cellmech.tasks.lookup import generate

HOOKED = version("transformer-lens").startswith("3.")
# The smallest trained model that is tested, where random weights will not do.
TRAINED = "HuggingFaceTB/SmolLM2-135M-Instruct"

CHAT_TEMPLATE = (
    "{% for message in messages %}<|turn|>{{ message.role }}\n{{ message.content }}<|end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|turn|>assistant\n{% endif %}"
)
_GQA = {"num_key_value_heads": 2, "intermediate_size": 96}
_LLAMA3 = {
    "rope_type": "llama3",
    "rope_theta": 500000.0,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}
ARCHITECTURES = {
    "llama": ("llama", _GQA),
    "llama3": ("llama", _GQA | {"rope_parameters": _LLAMA3}),
    "qwen2": ("qwen2", _GQA),
    "qwen3": ("qwen3", _GQA | {"head_dim": 32}),
    "olmoe": ("olmoe", _GQA | {"num_experts": 8, "num_experts_per_tok": 2}),
    "qwen3_moe": (
        "qwen3_moe",
        _GQA | {"num_experts": 8, "num_experts_per_tok": 2, "moe_intermediate_size": 32, "norm_topk_prob": True},
    ),
    "deepseek_v2": (
        "deepseek_v2",
        {
            "num_key_value_heads": 4,
            "intermediate_size": 96,
            "moe_intermediate_size": 32,
            "n_routed_experts": 8,
            "n_shared_experts": 1,
            "num_experts_per_tok": 2,
            "first_k_dense_replace": 1,
            "kv_lora_rank": 16,
            "q_lora_rank": None,
            "qk_rope_head_dim": 8,
            "qk_nope_head_dim": 16,
            "v_head_dim": 16,
        },
    ),
    "granitemoe": (
        "granitemoe",
        _GQA
        | {
            "num_local_experts": 8,
            "num_experts_per_tok": 2,
            "attention_multiplier": 0.2,
            "embedding_multiplier": 3.0,
            "residual_multiplier": 0.6,
            "logits_scaling": 2.0,
        },
    ),
    "gpt2": ("gpt2", {}),
}
BRIDGE_ONLY = ("qwen3_moe", "deepseek_v2", "granitemoe")
LOADABLE = [name for name in ARCHITECTURES if not (HOOKED and name in BRIDGE_ONLY)]

# Shorter than any prompt. Caps are low enough to bend the scores and logits of random weights.
WINDOW = 8
_ALTERNATING = {"sliding_window": WINDOW, "layer_types": ["sliding_attention", "full_attention", "sliding_attention"]}
_GEMMA = _GQA | {"head_dim": 16, "query_pre_attn_scalar": 24}
_EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 32}
_LINEAR_ATTENTION = {
    "layer_types": ["linear_attention", "full_attention", "linear_attention"],
    "head_dim": 16,
    "linear_key_head_dim": 8,
    "linear_value_head_dim": 8,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
}
# Prompts of more tokens than this are rotated by the long factors.
LONG_ROPE_FROM = 48
_LONG_ROPE = {
    "rope_type": "longrope",
    "rope_theta": 10000.0,
    "short_factor": [1.0] * 8,
    "long_factor": [4.0] * 8,
    "original_max_position_embeddings": LONG_ROPE_FROM,
}
# Only some layers of these have attention heads.
HYBRIDS = {
    "qwen3_next": ("qwen3_next", _GQA | _LINEAR_ATTENTION | _EXPERTS | {"shared_expert_intermediate_size": 32}),
    "qwen3_5": ("qwen3_5_text", _GQA | _LINEAR_ATTENTION),
    "lfm2": ("lfm2", _GQA | {"layer_types": ["conv", "full_attention", "conv"], "block_auto_adjust_ff_dim": False}),
}
# Every family that `build` knows, each with the traits that set it apart turned on.
FAMILIES = ARCHITECTURES | {
    "gpt_neox": ("gpt_neox", {"intermediate_size": 96}),
    "opt": ("opt", {"ffn_dim": 96, "word_embed_proj_dim": 64}),
    "opt_post_norm": (
        "opt",
        {"ffn_dim": 96, "word_embed_proj_dim": 32, "initializer_range": 0.3, "do_layer_norm_before": False},
    ),
    "gptj": ("gptj", {"rotary_dim": 8}),
    "bloom": ("bloom", {}),
    "phi": ("phi", _GQA | {"num_key_value_heads": 4}),
    "phi3": ("phi3", _GQA),
    "phi3_longrope": (
        "phi3",
        _GQA | {"rope_parameters": _LONG_ROPE, "original_max_position_embeddings": LONG_ROPE_FROM},
    ),
    "gemma": ("gemma", _GQA | {"head_dim": 16}),
    "gemma2": ("gemma2", _GEMMA | _ALTERNATING | {"attn_logit_softcapping": 2.0, "final_logit_softcapping": 3.0}),
    "gemma3": ("gemma3_text", _GEMMA | _ALTERNATING),
    "mistral": ("mistral", _GQA | {"sliding_window": WINDOW}),
    "mixtral": ("mixtral", _GQA | {"num_local_experts": 4}),
    "qwen2_moe": (
        "qwen2_moe",
        _GQA | _EXPERTS | _ALTERNATING | {"use_sliding_window": True, "shared_expert_intermediate_size": 32},
    ),
    "cohere": ("cohere", _GQA | {"logit_scale": 0.5, "use_qk_norm": True}),
    "cohere2": ("cohere2", _GQA | _ALTERNATING | {"logit_scale": 0.5}),
    "olmo2": ("olmo2", _GQA),
    "olmo3": ("olmo3", _GQA | _ALTERNATING),
    "smollm3": ("smollm3", _GQA | {"no_rope_layers": [1, 0, 1]}),
    "stablelm": ("stablelm", _GQA),
    "starcoder2": ("starcoder2", _GQA | {"sliding_window": WINDOW}),
    "gpt_oss": ("gpt_oss", _GQA | _ALTERNATING | {"head_dim": 16, "num_local_experts": 4, "num_experts_per_tok": 2}),
    **HYBRIDS,
}


@cache
def tokenizer(style="byte-level"):
    """`"byte-level"` is GPT-2's kind. `"sentencepiece"` has a word marker, byte fallback and a BOS, and
    merges across punctuation, so its tokens straddle spans.
    """
    texts = [e.prompt for form in ("markdown", "csv", "html") for e in generate(40, 6, 8, seed=99, format=form)]
    special = ["<|begin|>", "<|end|>", "<|turn|>"]
    if style == "byte-level":
        backend = Tokenizer(models.BPE())
        backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
        backend.decoder = decoders.ByteLevel()
        options = {"initial_alphabet": pre_tokenizers.ByteLevel.alphabet(), "special_tokens": special}
    else:
        backend = Tokenizer(models.BPE(byte_fallback=True))
        backend.pre_tokenizer = pre_tokenizers.Sequence(
            [pre_tokenizers.Metaspace(prepend_scheme="first"), pre_tokenizers.Split("\n", "isolated")]
        )
        backend.decoder = decoders.Sequence([decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()])
        backend.post_processor = processors.TemplateProcessing("<|begin|> $A", special_tokens=[("<|begin|>", 0)])
        options = {"special_tokens": special + [f"<0x{byte:02X}>" for byte in range(256)]}
    backend.train_from_iterator(texts, trainers.BpeTrainer(vocab_size=2000, show_progress=False, **options))
    return PreTrainedTokenizerFast(
        tokenizer_object=backend, bos_token="<|begin|>", eos_token="<|end|>", chat_template=CHAT_TEMPLATE
    )


def build(architecture, seed=0, **overrides):
    """Norm gains and biases are random too, so that leaving one out shows."""
    model_type, settings = FAMILIES.get(architecture, (architecture, _GQA))
    common = {
        "vocab_size": len(tokenizer()),
        "hidden_size": 64,
        "num_hidden_layers": 3,
        "num_attention_heads": 4,
        "max_position_embeddings": 2048,
        "initializer_range": 0.15,
        "bos_token_id": 0,
        "eos_token_id": 1,
        "pad_token_id": 1,
    }
    torch.manual_seed(seed)
    # A configuration writes its defaults into the dictionaries that it is given.
    config = AutoConfig.for_model(model_type, **deepcopy(common | settings | overrides))
    model = AutoModelForCausalLM.from_config(config)
    with torch.no_grad():
        for parameter in model.parameters():
            if parameter.ndim == 1:
                parameter += 0.2 * torch.randn_like(parameter)
    return model.eval()


def save(model, folder, style="byte-level"):
    model.save_pretrained(folder)
    tokenizer(style).save_pretrained(folder)
    return str(folder)
