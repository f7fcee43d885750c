"""transformers' side of replies.sh: answers each line of a file greedily, in one batch. It prints "SECONDS TOKENS"."""

import argparse
import time
from pathlib import Path

import torch
import transformers


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("prompts", type=Path)
    parser.add_argument("--precision", choices=["bf16", "fp32"], default="bf16")
    parser.add_argument("--max-new-tokens", type=int, required=True)
    options = parser.parse_args()

    tokenizer = transformers.AutoTokenizer.from_pretrained(options.model, padding_side="left")
    dtype = torch.bfloat16 if options.precision == "bf16" else torch.float32
    model = transformers.AutoModelForCausalLM.from_pretrained(options.model, dtype=dtype, attn_implementation="sdpa")
    chats = [[{"role": "user", "content": line}] for line in options.prompts.read_text().splitlines()]
    batch = tokenizer.apply_chat_template(
        chats, add_generation_prompt=True, padding=True, return_dict=True, return_tensors="pt"
    )
    model.generate(**batch, do_sample=False, max_new_tokens=2)  # Reads the weights, and builds oneDNN's kernels.

    start = time.perf_counter()
    replies = model.generate(**batch, do_sample=False, max_new_tokens=options.max_new_tokens)
    seconds = time.perf_counter() - start

    has_ended = (replies[:, batch["input_ids"].shape[1] :] == tokenizer.eos_token_id).cumsum(dim=1) > 0
    print(f"{seconds:.2f} {int((~has_ended).sum())}")


if __name__ == "__main__":
    main()
