"""Compares `fp8train export --to FILE.gguf`, as llama.cpp runs it, with transformers.

    python tests/reference/compare_gguf.py build/bin/fp8train                 # the logits of every family
    python tests/reference/compare_gguf.py build/bin/fp8train TOKENIZER...    # tokens and chat prompts

It needs torch and transformers, and llama.cpp's programs on the PATH. A TOKENIZER is a folder or a hub name. The models
are tiny and random.
"""

import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import tokenizers
import torch
import transformers
from make_family_fixtures import MODELS, SHAPE
from transformers import (
    AutoConfig,
    AutoModelForCausalLM,
    AutoTokenizer,
    PreTrainedTokenizerFast,
)

# Whole blocks of Q8_0, and more rows than the tokenizer has tokens.
SIZES = {"vocab_size": 260, "hidden_size": 32, "max_position_embeddings": 512}
# Of the logits' deviation. llama.cpp computes GELU in FP16, and rounds a matmul's input as it does the weights.
TOLERANCES = {"fp32": 0.01, "fp16": 0.02, "bf16": 0.15, "q8_0": 0.25}
PROMPT = "The quick brown fox jumps over the dog."

YARN = {"rope_type": "yarn", "rope_theta": 100.0, "factor": 8.0, "original_max_position_embeddings": 64}
LINEAR = {"rope_type": "linear", "rope_theta": 100.0, "factor": 4.0}
PLAIN = {"rope_type": "default", "rope_theta": 100.0}
LLAMA3 = YARN | {"rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 4.0}
LONGROPE = {
    "rope_type": "longrope",
    "short_factor": [1.0, 1.5, 2.0, 2.5],
    "long_factor": [2.0, 3.0, 5.0, 7.0],
    "original_max_position_embeddings": 256,
}
NO_WINDOW = {"sliding_window": None}
DELTA = {"linear_key_head_dim": 16, "linear_value_head_dim": 16, "head_dim": 32}
# What llama.cpp needs to be other than in the fixtures.
RUNNABLE = {
    "mistral": NO_WINDOW,
    "smollm3": NO_WINDOW | {"num_hidden_layers": 5, "no_rope_layers": [1, 1, 1, 0, 1], "use_sliding_window": False},
    "phi3": {"original_max_position_embeddings": 256, "rope_parameters": LONGROPE | {"partial_rotary_factor": 0.5}},
    "gemma4": {"vocab_size_per_layer_input": 270},
    "qwen3_moe": {"norm_topk_prob": True},
    "qwen3_5": DELTA,
    "qwen3_5_moe": DELTA,
}
FAMILIES = {name: model for name, model in MODELS.items() if model[0] != "opt"} | {"gpt2": ("gpt2", {})}
VARIANTS = [
    ("llama", {"rope_parameters": LLAMA3, "num_key_value_heads": 1, "tie_word_embeddings": True}),
    ("llama", {"rope_parameters": LINEAR}),
    ("llama", {"rope_parameters": YARN}),
    ("llama", {"rope_parameters": YARN | {"beta_fast": 4.0, "truncate": False}}),
    ("llama", {"rope_parameters": LONGROPE, "head_dim": 8}),
    ("mistral", {"sliding_window": 64}),
    ("smollm3", {"rope_parameters": YARN}),
    ("phi3", {"rope_parameters": PLAIN, "tie_word_embeddings": True}),
    ("granite", {"rope_parameters": LLAMA3, "attention_bias": True, "mlp_bias": True}),
    ("granite", {"rope_parameters": LONGROPE, "head_dim": 8}),
    ("granite4", {"position_embedding_type": "nope"}),
    ("olmo2", {"tie_word_embeddings": True}),
    ("olmo3", {"rope_parameters": {"full_attention": YARN, "sliding_attention": PLAIN}}),
    ("gemma3", {"rope_parameters": {"full_attention": LINEAR, "sliding_attention": PLAIN}}),
    ("gemma3", {"rope_parameters": {"full_attention": YARN, "sliding_attention": PLAIN}}),
    ("gemma3", {"num_hidden_layers": 62, "layer_types": None, "final_logit_softcapping": None}),
    ("qwen2", {"rope_parameters": YARN}),
    ("qwen3", {"rope_parameters": YARN | {"attention_factor": 1.5}}),
    ("qwen3_5", {"rope_parameters": YARN, "linear_num_value_heads": 6, "tie_word_embeddings": True}),
    ("qwen3_5", {"linear_num_value_heads": 2, "num_hidden_layers": 4, "layer_types": None}),
    ("gpt2", {"tie_word_embeddings": False}),
]
TEXTS = [
    "Hello world",
    "I'm sure they'LL say it's 1234567.89, or ½ of Ⅷ; HTMLParser isn't camelCase/path",
    "one  two   three\n\n\n\tindented \r\n    four    ",
    "héllo wörld, 東京タワー, Привет мир, مرحبا, 🦙👩‍👩‍👧 \U000e0041",
    "नमस्ते दुनिया สวัสดี",
    "def f(x):\n    return {'a': x ** 2}  # <div>ok</div>\n",
]


def run(*words):
    done = subprocess.run([str(word) for word in words], capture_output=True, stdin=subprocess.DEVNULL, check=False)
    output, log = (stream.decode(errors="replace") for stream in (done.stdout, done.stderr))
    if done.returncode != 0:
        raise RuntimeError(f"{words[0]} failed: {log[-600:]}")
    return output, log


def export(binary, folder, dtype="fp32"):
    file = folder / f"{dtype}.gguf"
    run(binary, "export", "--from", folder, "--to", file, "--dtype", dtype)
    return file


def byte_tokenizer():
    alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE({c: i for i, c in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    return PreTrainedTokenizerFast(tokenizer_object=tokenizer, eos_token="<|endoftext|>")


def random_model(model_type, settings):
    """With weights so large that every part shows in the logits."""
    torch.manual_seed(0)
    config = AutoConfig.for_model(model_type, **json.loads(json.dumps(SHAPE | settings)))
    model = AutoModelForCausalLM.from_config(config, attn_implementation="eager").eval()
    with torch.no_grad():
        for name, values in model.state_dict().items():
            if values.dim() > 1 or name.endswith("bias"):
                values.normal_(std=0.15)
            else:
                values += torch.randn_like(values) * 0.2
    return model


def logit_error(file, model, tokenizer, prompt):
    with torch.no_grad():
        expected = model(torch.tensor([tokenizer.encode(prompt)])).logits[0, -1].numpy()
    context = 256 if len(prompt) < 256 else 512  # It decides between LongRoPE's factors.
    exactly = ["-ctk", "f32", "-ctv", "f32", "-fa", "off", "-c", context, "-t", 1, "--no-warmup"]
    run("llama-debug", "-m", file, "-p", prompt, "--save-logits", "--logits-output-dir", file.parent, *exactly)
    logits = np.fromfile(file.parent / f"llamacpp-{file.stem}.bin", dtype=np.float32)
    return np.abs(logits - expected).max() / expected.std()


def compare_family(binary, folder, name, changes):
    model_type, settings = FAMILIES[name]
    settings = settings | SIZES | RUNNABLE.get(name, {}) | changes
    model, tokenizer = random_model(model_type, settings), byte_tokenizer()
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    for dtype in ["fp32"] if changes else TOLERANCES:
        file = export(binary, folder, dtype)
        is_long = dtype == "fp32" and "long_factor" in settings.get("rope_parameters", {})
        for prompt in [PROMPT, PROMPT * 8] if is_long else [PROMPT]:
            error = logit_error(file, model, tokenizer, prompt)
            yield error < TOLERANCES[dtype], f"{dtype} {error:.1e}"


def compare_tokenizer(binary, folder, source):
    tokenizer = AutoTokenizer.from_pretrained(source)
    try:
        family = AutoConfig.from_pretrained(source).model_type
    except (OSError, ValueError):
        family = "llama"
    # The export knows these two families' tokenizers by the model's type.
    model_type, settings = FAMILIES[{"phi3": "phi3", "gemma4_text": "gemma4_moe"}.get(family, "llama")]
    sizes = {"vocab_size": len(tokenizer), "max_position_embeddings": 1024, "eos_token_id": tokenizer.eos_token_id}
    random_model(model_type, settings | sizes | {"rope_parameters": None}).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    file = export(binary, folder)

    cases = []
    # A chat model's file is made for chats, in which text follows a special token.
    start = tokenizer.eos_token if tokenizer.chat_template else ""
    for text in [start + text for text in [*TEXTS, f"before{tokenizer.eos_token}after"]]:
        (folder / "text").write_bytes(text.encode())
        output, _ = run("llama-tokenize", "-m", file, "-f", folder / "text", "--ids", "--no-escape", "--no-bos")
        cases.append((json.loads(output), tokenizer.encode(text, add_special_tokens=False)))
    ask = ["llama-completion", "-m", file, "--jinja", "-st", "-p", PROMPT, "-n", 1, "-t", 1, "--verbose-prompt"]
    ids = [int(number) for number in re.findall(r"(\d+) -> '", run(*ask)[1])]
    if tokenizer.chat_template:
        messages = [{"role": "user", "content": PROMPT}]
        cases.append((ids, tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]))
    else:
        cases.append((ids, tokenizer.encode(PROMPT)))
    for found, expected in cases:
        show = tokenizer.convert_ids_to_tokens
        yield found == expected, "same" if found == expected else f"\n  {show(found)} for\n  {show(expected)}\n"


def report(title, compare, binary, *arguments):
    with tempfile.TemporaryDirectory() as folder:
        try:
            results = list(compare(binary, Path(folder), *arguments))
        except RuntimeError as error:
            results = [(False, str(error))]
    passed = all(holds for holds, _ in results)
    print("ok    " if passed else "FAILED", f"{title}:", ", ".join(note for _, note in results), flush=True)
    return passed


def main(binary, *sources):
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    torch.set_num_threads(1)
    if sources:
        results = [report(source, compare_tokenizer, binary, source) for source in sources]
    else:
        cases = [(name, {}) for name in FAMILIES] + VARIANTS
        results = [report(f"{name} {changes or ''}", compare_family, binary, name, changes) for name, changes in cases]
    return all(results)


if __name__ == "__main__":
    sys.exit(0 if main(*sys.argv[1:]) else 1)
