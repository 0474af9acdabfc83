"""What each tiny family gets from cellmech. `test_families.py` holds both the models and docs/models.md to this."""

from dataclasses import dataclass

FAST, SLOW, UNLOADABLE = "fast", "slow", "does not load"


@dataclass(frozen=True)
class Family:
    title: str
    traits: str = ""
    bridge: str = FAST
    hooked: str = UNLOADABLE
    lacks: tuple[str, ...] = ()
    """These of the readouts that are tested raise an error in place of a number."""
    trained: str = ""


_NO_HEADS = ("heads", "attention", "contribution")

FAMILIES = {
    "gpt2": Family("GPT-2", "learned positions, fused q, k and v", hooked=FAST, trained="GPT-2"),
    "gpt_neox": Family(
        "GPT-NeoX, Pythia",
        "parallel blocks, partial rotation, interleaved q, k and v",
        hooked=FAST,
        trained="pythia-160m",
    ),
    "gptj": Family("GPT-J", "parallel blocks, partial rotation", SLOW, FAST),
    "opt": Family("OPT", "learned positions with an offset", hooked=FAST),
    "opt_post_norm": Family("OPT-350M", "norms after each sum, no final norm", lacks=("contribution",)),
    "bloom": Family("BLOOM", "ALiBi", SLOW, SLOW),
    "llama": Family("Llama, SmolLM2", "grouped keys", hooked=FAST, trained="SmolLM2-135M, -360M and -1.7B"),
    "llama3": Family("Llama 3", "scaled RoPE", hooked=FAST),
    "smollm3": Family("SmolLM3", "layers without rotation"),
    "mistral": Family("Mistral", "a sliding window", hooked=FAST),
    "mixtral": Family("Mixtral", "experts", hooked=FAST),
    "qwen2": Family("Qwen2", "biases on q, k and v", hooked=FAST),
    "qwen2_moe": Family("Qwen2-MoE", "alternating windows, a shared expert"),
    "qwen3": Family("Qwen3", "norms on q and k", hooked=FAST),
    "qwen3_moe": Family("Qwen3-MoE", "experts"),
    "phi": Family("Phi", "parallel blocks, partial rotation"),
    "phi3": Family("Phi-3", "fused q, k and v with grouped keys", hooked=FAST),
    "phi3_longrope": Family("Phi-3 for long prompts", "LongRoPE"),
    "gemma": Family("Gemma", "scaled embeddings"),
    "gemma2": Family("Gemma 2", "alternating windows, capped scores and logits, norms after attention"),
    "gemma3": Family("Gemma 3", "alternating windows with two RoPEs, norms after attention"),
    "cohere": Family("Cohere", "parallel blocks, a logit scale"),
    "cohere2": Family("Cohere 2", "alternating windows, layers without rotation"),
    "olmo2": Family("OLMo 2", "norms after attention", trained="OLMo-2-1B"),
    "olmo3": Family("OLMo 3", "alternating windows, norms after attention", hooked=FAST),
    "olmoe": Family("OLMoE", "experts, norms across all heads", hooked=FAST),
    "granitemoe": Family("Granite MoE", "experts, multipliers throughout", trained="Granite 3.1 1B-A400M"),
    "deepseek_v2": Family("DeepSeek-V2", "latent attention, shared experts"),
    "stablelm": Family("StableLM", "partial rotation"),
    "starcoder2": Family("StarCoder2", "a sliding window, biases"),
    "gpt_oss": Family("gpt-oss", "attention sinks, alternating windows, experts", hooked=FAST),
    "qwen3_next": Family("Qwen3-Next", "linear attention in some layers, experts", SLOW, lacks=_NO_HEADS),
    "qwen3_5": Family("Qwen3.5", "linear attention in some layers", SLOW, lacks=_NO_HEADS),
    "lfm2": Family("LFM2", "convolutions in some layers", SLOW, lacks=_NO_HEADS),
}


def table():
    """The table of docs/models.md."""
    lines = [
        "| Family | Tested with | Bridge | Hooked | Gives no | Run on trained weights |",
        "|---|---|---|---|---|---|",
    ]
    for one in FAMILIES.values():
        cells = (one.title, one.traits, one.bridge, one.hooked, ", ".join(one.lacks), one.trained)
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


if __name__ == "__main__":
    print(table())
