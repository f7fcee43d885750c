"""Training steps of a model with random weights in PyTorch on a GPU: BF16 weights, SDPA, fused AdamW and torch.compile.

It prints a line of JSON for each step: the tokens a second, without padding.
"""

import argparse
import itertools
import json
import time
from pathlib import Path

import torch
import transformers

IGNORED = -100


def read_batches(file: Path, size: int, accumulation: int) -> list[torch.Tensor]:
    """Sorts each step's rows by length, and pads on the right, where causal attention needs no mask for it."""
    rows = [torch.tensor(json.loads(line)["input_ids"]) for line in file.read_text().splitlines()]
    step = size * accumulation
    rows = [row for first in range(0, len(rows), step) for row in sorted(rows[first : first + step], key=len)]
    return [
        torch.nn.utils.rnn.pad_sequence(rows[first : first + size], batch_first=True, padding_value=IGNORED)
        for first in range(0, len(rows), size)
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model_dir", type=Path, help="holds config.json")
    parser.add_argument("rows", type=Path, help="JSON Lines of input_ids")
    parser.add_argument("--batch", type=int, required=True)
    parser.add_argument("--accumulation", type=int, required=True)
    parser.add_argument("--steps", type=int, required=True)
    parser.add_argument("--lora-rank", type=int, default=0)
    options = parser.parse_args()
    torch.manual_seed(42)

    config = transformers.AutoConfig.from_pretrained(options.model_dir, use_cache=False)
    with torch.device("cuda"):
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16, attn_implementation="sdpa")
    if options.lora_rank > 0:
        import peft

        peft.inject_adapter_in_model(peft.LoraConfig(r=options.lora_rank, target_modules="all-linear"), model)
    batches = read_batches(options.rows, options.batch, options.accumulation)
    dynamic = len({batch.shape for batch in batches}) > 1
    for layer in model.model.layers:  # They share one compilation.
        layer.compile(dynamic=dynamic)

    @torch.compile(dynamic=dynamic)
    def loss_of(hidden: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        return torch.nn.functional.cross_entropy(model.lm_head(hidden).flatten(0, 1).float(), labels.flatten())

    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimizer = torch.optim.AdamW(trained, lr=2e-5, fused=True)
    stream = itertools.cycle([(batch.cuda(), int((batch != IGNORED).sum())) for batch in batches])
    for _ in range(options.steps):
        start = time.perf_counter()
        tokens = 0
        for batch, count in itertools.islice(stream, options.accumulation):
            hidden = model.model(input_ids=batch.clamp(min=0)).last_hidden_state
            labels = torch.nn.functional.pad(batch[:, 1:], (0, 1), value=IGNORED)
            (loss_of(hidden, labels) / options.accumulation).backward()
            tokens += count
        torch.nn.utils.clip_grad_norm_(trained, max_norm=1)
        optimizer.step()
        optimizer.zero_grad()
        torch.cuda.synchronize()
        print(json.dumps({"tokens_per_second": tokens / (time.perf_counter() - start)}), flush=True)


if __name__ == "__main__":
    main()
