#!/usr/bin/env bash
# What FP8 does to DPO: an epoch of 400 pairs in each precision, and 200 held-out pairs as the run scores them and as
# transformers scores the saved model. It prints a Markdown table.
#
#     benchmarks/dpo.sh DOLLY_JSONL
#
# PYTHON names a Python that has torch and transformers.
set -euo pipefail
# shellcheck source=benchmarks/common.sh
source "$(dirname "$(readlink -f "$0")")/common.sh"
model=HuggingFaceTB/SmolLM2-135M-Instruct
peer dpo "$scratch" --dolly "${1:?name a JSON Lines file of Dolly}"

echo '| Precision | Accuracy in that precision, a step before the end | Of the saved model | In transformers | Margin |'
echo '|---|---|---|---|---|'
for precision in bf16 fp8; do
  launch 1 --task dpo --model_name_or_path "$model" --precision "$precision" --eval_on_start false --eval_steps 49 \
    --train_file "$scratch/train.jsonl" --validation_file "$scratch/held_out.jsonl"
  printf '| %s | %s%s |\n' "${precision^^}" \
    "$(numbers eval_rewards/accuracies "$scratch/run/metrics.jsonl" | awk '{printf "%.1f%% | ", 100 * $1}')" \
    "$(peer dpo "$scratch" --score "$scratch/run" "$model")"
done
