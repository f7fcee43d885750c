"""Makes preference pairs of databricks-dolly-15k, and scores tuned models on them with transformers in FP32."""

import argparse
import json
import random
from pathlib import Path

import torch
import transformers

HELD_OUT = 200
TRAINED = 400
BETA = 0.1

Messages = list[dict[str, str]]


def read_rows(file: Path) -> list[dict]:
    return [json.loads(line) for line in file.read_text().splitlines()]


def as_pairs(rows: list[dict[str, str]]) -> list[dict[str, Messages]]:
    """The rejected answer is that of the row nearest in length. So only its fit to the prompt tells it apart."""
    rows = sorted(rows, key=lambda row: len(row["response"]))
    pairs = [
        {
            "prompt": [{"role": "user", "content": row["instruction"]}],
            "chosen": [{"role": "assistant", "content": row["response"]}],
            "rejected": [{"role": "assistant", "content": rows[index ^ 1]["response"]}],
        }
        for index, row in enumerate(rows)
    ]
    random.shuffle(pairs)
    return pairs


def write_pairs(dolly: Path, folder: Path) -> None:
    rows = [
        row
        for row in read_rows(dolly)[:2000]
        if not row["context"] and 60 < len(row["response"]) < 420 and len(row["instruction"]) < 150
    ]
    random.seed(1)
    random.shuffle(rows)
    for name, part in (("held_out", rows[:HELD_OUT]), ("train", rows[HELD_OUT : HELD_OUT + TRAINED])):
        (folder / f"{name}.jsonl").write_text("".join(json.dumps(pair) + "\n" for pair in as_pairs(part)))


@torch.no_grad()
def preferences(name: str, tokenizer_folder: str, pairs: list[dict[str, Messages]]) -> torch.Tensor:
    """For each pair, the chosen answer's log-probability less the rejected one's."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(tokenizer_folder)
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)

    def log_probability(prompt: Messages, answer: Messages) -> torch.Tensor:
        start = len(tokenizer.apply_chat_template(prompt, add_generation_prompt=True, return_dict=False))
        # A newline follows the token that ends the turn.
        ids = torch.tensor(tokenizer.apply_chat_template(prompt + answer, return_dict=False)[:-1])
        logits = model(ids[None], logits_to_keep=len(ids) - start + 1).logits[0, :-1]
        return -torch.nn.functional.cross_entropy(logits, ids[start:], reduction="sum")

    return torch.stack(
        [log_probability(p["prompt"], p["chosen"]) - log_probability(p["prompt"], p["rejected"]) for p in pairs]
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="of train.jsonl and held_out.jsonl")
    parser.add_argument("--dolly", type=Path, help="writes those two from this file")
    parser.add_argument("--score", nargs=2, metavar=("MODEL", "REFERENCE"), help="prints accuracy and margin")
    arguments = parser.parse_args()
    if arguments.dolly:
        write_pairs(arguments.dolly, arguments.folder)
    if arguments.score:
        pairs = read_rows(arguments.folder / "held_out.jsonl")
        # Both get the ids of the run: transformers 5 loads SmolLM2's published tokenizer with other splits.
        tuned, reference = (preferences(name, arguments.score[0], pairs) for name in arguments.score)
        margins = BETA * (tuned - reference)
        print(f"{(margins > 0).float().mean():.1%} | {margins.mean():.3f}")


if __name__ == "__main__":
    main()
