"""Writes tests/fixtures/families: a tiny random model of each family but GPT-2, and what PyTorch computes with them.

    python tests/reference/make_family_fixtures.py    # needs torch and transformers

expected.json holds each model's logits, also under changed configs; the rows, losses and gradient norms of a short
training; and the logits after it.
"""

import json
import random
import shutil
from pathlib import Path

import torch
from make_gpt2_fixture import POSITIONS, TRAINING, VOCABULARY, last_logits, short, train
from transformers import AutoConfig, AutoModelForCausalLM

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
}
# With these numbers one pair of features is kept, one is blended and two are slowed.
LLAMA3 = {"factor": 8.0, "low_freq_factor": 0.5, "high_freq_factor": 2.0, "original_max_position_embeddings": 14}
VARIANTS = [
    ("opt", {"activation_function": "gelu"}),
    ("qwen3", {"rms_norm_eps": 0.1}),
    ("llama", {"rope_parameters": {"rope_type": "default", "rope_theta": 30.0}}),
    ("llama", {"rope_parameters": {"rope_type": "linear", "rope_theta": 30.0, "factor": 3.0}}),
    ("llama", {"rope_parameters": {"rope_type": "llama3", "rope_theta": 30.0} | LLAMA3}),
    # As transformers 4 writes them.
    ("llama", {"rope_parameters": None, "head_dim": None, "num_key_value_heads": None}),
    ("llama", {"rope_parameters": None, "rope_theta": 30.0, "rope_scaling": None}),
    ("llama", {"rope_parameters": None, "rope_scaling": {"type": "linear", "factor": 3.0}}),
    ("llama", {"rope_parameters": None, "rope_theta": 30.0, "rope_scaling": {"rope_type": "llama3"} | LLAMA3}),
]


def save_random_model(name, family, options):
    """Biases and norm weights are random too, so that a mix-up of any two weights shows."""
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model(family, **SHAPE | options))
    for key, parameter in model.named_parameters():
        torch.nn.init.normal_(parameter, mean=float("norm.weight" in key), std=0.25)
    model.bfloat16().save_pretrained(FOLDER / name)
    (FOLDER / name / "generation_config.json").unlink()


def load(name, changes):
    fields = json.loads((FOLDER / name / "config.json").read_text()) | json.loads(json.dumps(changes))
    config = AutoConfig.for_model(fields.pop("model_type"), **fields)
    return AutoModelForCausalLM.from_pretrained(
        FOLDER / name, config=config, dtype=torch.float32, attn_implementation="eager"
    ).eval()


def main():
    torch.manual_seed(SEED)
    shutil.rmtree(FOLDER, ignore_errors=True)
    for name, (family, options) in MODELS.items():
        save_random_model(name, family, options)

    random.seed(SEED)
    prompt = [random.randrange(VOCABULARY) for _ in range(POSITIONS - 2)]
    variants = [
        {"model": name, "changes": changes, "logits": short(last_logits(load(name, changes), prompt))}
        for name, changes in [(name, {}) for name in MODELS] + VARIANTS
    ]
    runs = {}
    for name in MODELS:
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
    (FOLDER / "expected.json").write_text(json.dumps(expected) + "\n")


if __name__ == "__main__":
    main()
