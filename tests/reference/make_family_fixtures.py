"""Writes tests/fixtures/families: a tiny random model of each family but GPT-2, and what PyTorch computes with them.

    python tests/reference/make_family_fixtures.py    # needs torch and transformers

expected.json holds each model's logits, also under changed configs; the rows, losses and gradient norms of a short
training; the logits after it; and for mixtures of experts, one step with the balancing loss.
"""

import json
import random
import shutil
from pathlib import Path

import torch
from make_gpt2_fixture import (
    IGNORE,
    POSITIONS,
    TRAINING,
    VOCABULARY,
    last_logits,
    short,
    train,
)
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForImageTextToText

FOLDER = Path(__file__).resolve().parent.parent / "fixtures" / "families"
SEED = 2023
SHAPE = {
    "vocab_size": VOCABULARY,
    "max_position_embeddings": POSITIONS,
    "hidden_size": 16,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "bos_token_id": 1,
    "eos_token_id": 2,
    "pad_token_id": None,
}
GROUPED = {"intermediate_size": 20, "num_key_value_heads": 1}
MIXED = GROUPED | {"sliding_window": 5, "layer_types": ["sliding_attention", "full_attention"]}
GRANITE = GROUPED | {
    "embedding_multiplier": 3.0,
    "residual_multiplier": 0.5,
    "attention_multiplier": 0.2,
    "logits_scaling": 2.0,
}
LONGROPE = {"short_factor": [1.0, 1.5], "long_factor": [2.0, 7.0]}
EXPERTS = {"num_experts": 4, "moe_intermediate_size": 8}
DELTA = GROUPED | {
    "head_dim": 16,
    "layer_types": ["linear_attention", "full_attention"],
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "linear_key_head_dim": 8,
    "linear_value_head_dim": 6,
    "rms_norm_eps": 0.05,  # A head's output is often near zero, where a sharper norm magnifies rounding errors.
}
GEMMA3 = MIXED | {"head_dim": 6, "query_pre_attn_scalar": 10}
GEMMA4 = MIXED | {"head_dim": 4, "global_head_dim": 16, "hidden_size_per_layer_input": 0, "rms_norm_eps": 0.05}
TOWER = {"hidden_size": 4, "intermediate_size": 4, "patch_size": 2}
MODELS = {
    "opt": ("opt", {"ffn_dim": 20}),
    "opt_post_norm": ("opt", {"ffn_dim": 20, "do_layer_norm_before": False, "word_embed_proj_dim": 10}),
    "opt_bare": (
        "opt",
        {"ffn_dim": 20, "enable_bias": False, "_remove_final_layer_norm": True, "tie_word_embeddings": False},
    ),
    "llama": ("llama", {"intermediate_size": 20, "attention_bias": True, "mlp_bias": True}),
    "mistral": ("mistral", GROUPED | {"sliding_window": POSITIONS, "max_position_embeddings": 99, "head_dim": 4}),
    "qwen2": ("qwen2", GROUPED | {"tie_word_embeddings": True}),
    "qwen3": ("qwen3", GROUPED | {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 6}),
    "smollm3": ("smollm3", GROUPED | {"no_rope_layers": [1, 0], "use_sliding_window": True, "sliding_window": 5}),
    "phi3": (
        "phi3",
        GROUPED
        | {
            "original_max_position_embeddings": 8,
            "rope_parameters": {"rope_type": "longrope", "partial_rotary_factor": 0.5} | LONGROPE,
        },
    ),
    "granite": ("granite", GRANITE),
    "granite4": (
        "granitemoehybrid",
        GRANITE
        | {
            "layer_types": ["attention"] * 2,
            "num_local_experts": 0,
            "shared_intermediate_size": 12,
            "position_embedding_type": "rope",
            "mamba_n_heads": 2,
            "time_step_limit": None,
        },
    ),
    "olmo2": ("olmo2", GROUPED),
    "olmo3": ("olmo3", MIXED),
    "gemma3": ("gemma3_text", GEMMA3 | {"final_logit_softcapping": 3.0}),
    "gemma4": (
        "gemma4_text",
        GEMMA4
        | {
            "num_hidden_layers": 4,
            "layer_types": MIXED["layer_types"] * 2,
            "num_kv_shared_layers": 2,
            "use_double_wide_mlp": True,
            "intermediate_size": 8,
            "hidden_size_per_layer_input": 4,
            "vocab_size_per_layer_input": VOCABULARY,
            "final_logit_softcapping": 3.0,
        },
    ),
    "gemma4_moe": (
        "gemma4_text",
        GEMMA4
        | EXPERTS
        | {"enable_moe_block": True, "top_k_experts": 2, "attention_k_eq_v": True, "num_global_key_value_heads": 2},
    ),
    "gemma4_unified": ("gemma4_unified_text", MIXED | {"head_dim": 4, "global_head_dim": 8}),
    "qwen3_moe": ("qwen3_moe", GROUPED | EXPERTS | {"num_experts_per_tok": 2}),
    "qwen3_5": ("qwen3_5_text", DELTA),
    "qwen3_5_moe": (
        "qwen3_5_moe_text",
        DELTA | EXPERTS | {"num_experts_per_tok": 3, "shared_expert_intermediate_size": 8},
    ),
}
WITH_TOWERS = {
    "gemma3_vision": ("gemma3", GEMMA3, TOWER | {"num_hidden_layers": 1, "num_attention_heads": 1, "image_size": 4}),
    "qwen3_5_vision": (
        "qwen3_5",
        DELTA,
        TOWER | {"depth": 1, "num_heads": 1, "num_position_embeddings": 4, "out_hidden_size": 16},
    ),
}
BALANCING_WEIGHT = 0.5
YARN = {"rope_type": "yarn", "rope_theta": 30.0, "factor": 2.0, "original_max_position_embeddings": 8}
# With these numbers one pair of features is kept, one is blended and two are slowed.
LLAMA3 = {"factor": 8.0, "low_freq_factor": 0.5, "high_freq_factor": 2.0, "original_max_position_embeddings": 14}
ABSENT = "absent"  # Leaves a key out, where transformers takes no null. Our reader treats the two alike.
VARIANTS = [
    ("opt", {"activation_function": "gelu"}),
    ("qwen3", {"rms_norm_eps": 0.1}),
    ("llama", {"rope_parameters": {"rope_type": "default", "rope_theta": 30.0}}),
    ("llama", {"rope_parameters": {"rope_type": "linear", "rope_theta": 30.0, "factor": 3.0}}),
    ("llama", {"rope_parameters": {"rope_type": "llama3", "rope_theta": 30.0} | LLAMA3}),
    ("llama", {"rope_parameters": YARN}),
    ("llama", {"rope_parameters": YARN | {"beta_fast": 1.0, "beta_slow": 0.1, "truncate": False}}),
    ("llama", {"rope_parameters": YARN | {"factor": None, "mscale": 2.0, "mscale_all_dim": 0.5}}),
    ("llama", {"rope_parameters": YARN | {"attention_factor": 0.7}}),
    ("mistral", {"sliding_window": 3}),
    ("qwen2", {"use_sliding_window": True, "sliding_window": 3, "max_window_layers": 1, "layer_types": None}),
    ("qwen3", {"use_sliding_window": True, "sliding_window": 3, "layer_types": MIXED["layer_types"]}),
    ("qwen3_moe", {"use_sliding_window": True, "sliding_window": 3, "norm_topk_prob": True}),
    ("smollm3", {"no_rope_layers": None, "no_rope_layer_interval": 1, "layer_types": None}),
    ("phi3", {"original_max_position_embeddings": POSITIONS, "sliding_window": 3}),
    ("granite4", {"position_embedding_type": "nope"}),
    ("qwen3_5", {"layer_types": None, "full_attention_interval": 2, "rope_parameters": YARN}),
    ("gemma4_moe", {"per_layer_config": ABSENT, "global_head_dim": 16, "num_global_key_value_heads": 2}),
    ("gemma4", {"rope_parameters": None}),
    # As transformers 4 writes them.
    ("qwen3_moe", {"num_local_experts": ABSENT, "num_experts": 4}),
    ("olmo3", {"rope_parameters": None, "rope_scaling": YARN}),
    (
        "phi3",
        {"rope_parameters": None, "partial_rotary_factor": 0.5, "rope_scaling": {"type": "longrope"} | LONGROPE},
    ),
    (
        "gemma3",
        {
            "layer_types": None,
            "sliding_window_pattern": 2,
            "rope_parameters": None,
            "rope_theta": 30.0,
            "rope_local_base_freq": 5.0,
            "rope_scaling": {"rope_type": "linear", "factor": 3.0},
        },
    ),
    ("llama", {"rope_parameters": None, "head_dim": None, "num_key_value_heads": None}),
    ("llama", {"rope_parameters": None, "rope_theta": 30.0, "rope_scaling": None}),
    ("llama", {"rope_parameters": None, "rope_scaling": {"type": "linear", "factor": 3.0}}),
    ("llama", {"rope_parameters": None, "rope_theta": 30.0, "rope_scaling": {"rope_type": "llama3"} | LLAMA3}),
]


def save_random(name, model):
    """Biases and norm weights are random too, so that a mix-up of any two weights shows."""
    for key, parameter in model.named_parameters():
        mean = float(bool((parameter == 1).all()))
        torch.nn.init.normal_(parameter, mean=mean, std=0.25)
        # With more, Gemma's training magnifies FP32's rounding errors a thousand times in a few steps.
        if name.startswith("gemma") and ("q_norm" in key or "post_" in key):
            parameter.data = (parameter.data + 1 - mean) / 3 - (1 - mean)
    for key, buffer in model.named_buffers():
        if key.endswith("layer_scalar"):
            buffer.uniform_(0.5, 1.5)
    model.bfloat16().save_pretrained(FOLDER / name)
    (FOLDER / name / "generation_config.json").unlink()


def load(name, changes):
    fields = json.loads((FOLDER / name / "config.json").read_text()) | json.loads(json.dumps(changes))
    fields = {key: value for key, value in fields.items() if value != ABSENT}
    config = AutoConfig.for_model(fields.pop("model_type"), **fields)
    kind = AutoModelForImageTextToText if name in WITH_TOWERS else AutoModelForCausalLM
    return kind.from_pretrained(FOLDER / name, config=config, dtype=torch.float32, attn_implementation="eager").eval()


def balanced_step(name, rows):
    """The rows are one padded batch, over which the routers' load is taken."""

    def padded(values, fill):
        return torch.tensor([row + [fill] * (POSITIONS - len(row)) for row in values])

    model = load(name, {"output_router_logits": True, "router_aux_loss_coef": BALANCING_WEIGHT})
    loss = model(
        padded([row["input_ids"] for row in rows], 0),
        attention_mask=padded([[1] * len(row["labels"]) for row in rows], 0),
        labels=padded([row["labels"] for row in rows], IGNORE),
    ).loss
    loss.backward()
    norm = torch.nn.utils.get_total_norm([parameter.grad for parameter in model.parameters()])
    return {"weight": BALANCING_WEIGHT, "loss": loss.item(), "grad_norm": norm.item()}


def main():
    torch.manual_seed(SEED)
    shutil.rmtree(FOLDER, ignore_errors=True)
    for name, (family, options) in MODELS.items():
        save_random(name, AutoModelForCausalLM.from_config(AutoConfig.for_model(family, **SHAPE | options)))
    for name, (family, text, tower) in WITH_TOWERS.items():
        config = AutoConfig.for_model(family, text_config=SHAPE | text, vision_config=tower)
        save_random(name, AutoModelForImageTextToText.from_config(config))

    random.seed(SEED)
    prompt = [random.randrange(VOCABULARY) for _ in range(POSITIONS - 2)]
    variants = [
        {
            "model": name,
            "changes": {key: None if value == ABSENT else value for key, value in changes.items()},
            "logits": short(last_logits(load(name, changes), prompt)),
        }
        for name, changes in [(name, {}) for name in MODELS | WITH_TOWERS] + VARIANTS
    ]
    runs = {}
    for name in MODELS | WITH_TOWERS:
        random.seed(SEED)  # All train on the same rows.
        model = load(name, {})
        steps = train(model)
        runs[name] = {
            "losses": short(step["loss"] for step in steps),
            "grad_norms": short(step["grad_norm"] for step in steps),
            "logits": short(last_logits(model, prompt)),
        }
    batches = [step["rows"] for step in steps]
    expected = {"prompt": prompt, "variants": variants, "training": TRAINING, "batches": batches, "runs": runs}
    expected["balanced"] = {name: balanced_step(name, batches[0]) for name in ("qwen3_moe", "qwen3_5_moe")}
    (FOLDER / "expected.json").write_text(json.dumps(expected) + "\n")


if __name__ == "__main__":
    main()
