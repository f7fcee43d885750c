"""Writes tests/fixtures/gpt2: two tiny random GPT-2 models, and what PyTorch computes with them.

    python tests/reference/make_gpt2_fixture.py    # needs torch and transformers

tied/                FP32 in one file, with a tied head
untied/              BF16 in shards, with a head of its own
trained.safetensors  tied/ after the training in expected.json
expected.json        logits under several configs; rows, settings, losses and gradient norms of that training
"""

import json
import random
import shutil
from pathlib import Path

import torch
from safetensors.torch import save_file
from transformers import GPT2Config, GPT2LMHeadModel

FOLDER = Path(__file__).resolve().parent.parent / "fixtures" / "gpt2"
SEED = 2019
IGNORE = -100
VOCABULARY = 53
POSITIONS = 16
SHAPE = {"n_embd": 24, "n_head": 2, "n_layer": 2, "n_inner": 40, "bos_token_id": 1, "eos_token_id": 2}
TRAINING = {"learning_rate": 0.01, "adam_epsilon": 1e-5, "weight_decay": 0.5, "max_grad_norm": 1.0}
STEPS = 6
BATCH = 3
VARIANTS = [
    ("tied", {}),
    ("tied", {"activation_function": "gelu"}),
    ("tied", {"activation_function": "relu"}),
    ("tied", {"activation_function": "gelu_pytorch_tanh"}),
    ("tied", {"scale_attn_weights": False}),
    ("tied", {"scale_attn_by_inverse_layer_idx": True}),
    ("tied", {"reorder_and_upcast_attn": True}),
    ("tied", {"layer_norm_epsilon": 0.1}),
    ("tied", {"num_attention_heads": 3}),
    ("untied", {}),
]


def random_model(**options):
    """Biases and norm weights are random too, so that a mix-up of any two weights shows."""
    model = GPT2LMHeadModel(GPT2Config(vocab_size=VOCABULARY, n_positions=POSITIONS, **SHAPE, **options))
    for name, parameter in model.named_parameters():
        is_weight = "ln_" in name and name.endswith("weight")
        torch.nn.init.normal_(parameter, mean=float(is_weight), std=0.25)
    return model


def load(name, **changes):
    config = GPT2Config(**json.loads((FOLDER / name / "config.json").read_text()) | changes)
    return GPT2LMHeadModel.from_pretrained(
        FOLDER / name, config=config, dtype=torch.float32, attn_implementation="eager"
    ).eval()


def random_row():
    tokens = [random.randrange(VOCABULARY) for _ in range(random.randint(3, POSITIONS))]
    prompt = random.randrange(len(tokens) - 1)
    return {"input_ids": tokens, "labels": [IGNORE] * prompt + tokens[prompt:]}


def short(values):
    return [float(f"{value:.7g}") for value in values]


@torch.no_grad()
def last_logits(model, tokens):
    return model(torch.tensor([tokens])).logits[0, -1].tolist()


def greedy_continuation(model, prompt):
    """Fills the model's positions, whether or not EOS comes up."""
    tokens = list(prompt)
    while len(tokens) < POSITIONS:
        logits = last_logits(model, tokens)
        tokens.append(logits.index(max(logits)))
    return tokens[len(prompt) :]


def mean_loss(model, rows):
    logits = torch.cat([model(torch.tensor([row["input_ids"]])).logits[0, :-1] for row in rows])
    targets = torch.tensor([label for row in rows for label in row["labels"][1:]])
    return torch.nn.functional.cross_entropy(logits, targets, ignore_index=IGNORE)


def train(model):
    """AdamW with clipping, decay on matrices only, and no dropout."""
    matrices = [parameter for parameter in model.parameters() if parameter.dim() > 1]
    vectors = [parameter for parameter in model.parameters() if parameter.dim() == 1]
    optimizer = torch.optim.AdamW(
        [{"params": matrices, "weight_decay": TRAINING["weight_decay"]}, {"params": vectors, "weight_decay": 0}],
        lr=TRAINING["learning_rate"],
        eps=TRAINING["adam_epsilon"],
    )
    steps = []
    for _ in range(STEPS):
        rows = [random_row() for _ in range(BATCH)]
        optimizer.zero_grad()
        loss = mean_loss(model, rows)
        loss.backward()
        norm = torch.nn.utils.clip_grad_norm_(model.parameters(), TRAINING["max_grad_norm"])
        optimizer.step()
        steps.append({"rows": rows, "loss": loss.item(), "grad_norm": norm.item()})
    return steps


def main():
    random.seed(SEED)
    torch.manual_seed(SEED)
    shutil.rmtree(FOLDER, ignore_errors=True)
    random_model().save_pretrained(FOLDER / "tied")
    random_model(tie_word_embeddings=False).bfloat16().save_pretrained(FOLDER / "untied", max_shard_size="14KB")

    prompt = [random.randrange(VOCABULARY) for _ in range(7)]
    variants = [
        {"model": name, "changes": changes, "logits": short(last_logits(load(name, **changes), prompt))}
        for name, changes in VARIANTS
    ]
    greedy = greedy_continuation(load("untied"), prompt)
    model = load("tied")
    expected = {"prompt": prompt, "variants": variants, "greedy": greedy, "training": TRAINING, "steps": train(model)}
    (FOLDER / "expected.json").write_text(json.dumps(expected) + "\n")
    save_file({name: value.detach() for name, value in model.named_parameters()}, FOLDER / "trained.safetensors")


if __name__ == "__main__":
    main()
