"""Tiny models of each architecture, with random weights and tokenizers trained on the spot."""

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
    model_type, settings = ARCHITECTURES.get(architecture, (architecture, _GQA))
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
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model(model_type, **common | settings | overrides))
    with torch.no_grad():
        for parameter in model.parameters():
            if parameter.ndim == 1:
                parameter += 0.2 * torch.randn_like(parameter)
    return model.eval()


def save(model, folder, style="byte-level"):
    model.save_pretrained(folder)
    tokenizer(style).save_pretrained(folder)
    return str(folder)
