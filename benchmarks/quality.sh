#!/usr/bin/env bash
# Held-out loss after training in BF16, at each level and with each recipe. It prints Markdown tables.
#
#     benchmarks/quality.sh finetune DOLLY_JSONL    SmolLM2-135M-Instruct on rows of databricks-dolly-15k, at the default rate
#     benchmarks/quality.sh pretrain TEXT_FILE      a small Llama from scratch, for 2,000 steps
#
# SEEDS lists the seeds. Every trained model is scored in BF16, as it would be served.
set -euo pipefail
# shellcheck source=benchmarks/common.sh
source "$(dirname "$(readlink -f "$0")")/common.sh"
data=${2:?name a study, finetune or pretrain, and its data file}

case $1 in
  finetune)
    sed -n 1,96p "$data" >"$scratch/train.jsonl"
    sed -n 97,160p "$data" >"$scratch/held_out.jsonl"
    model=HuggingFaceTB/SmolLM2-135M-Instruct
    scoring=(--validation_file "$scratch/held_out.jsonl" --max_length 192)
    training=(--train_file "$scratch/train.jsonl" --max_length 192 --per_device_train_batch_size 4)
    ;;
  pretrain)
    lines=$(wc -l <"$data")
    head -n $((lines * 9 / 10)) "$data" >"$scratch/train.txt"
    tail -n +$((lines * 9 / 10 + 1)) "$data" >"$scratch/held_out.txt"
    model=$scratch/model
    mkdir "$model"
    cp "$here/models/small/config.json" "$here/../configs/tiny-gpt2/tokenizer.json" "$model"
    scoring=(--task pretrain --validation_file "$scratch/held_out.txt")
    training=(--task pretrain --train_file "$scratch/train.txt" --from_scratch true --max_steps 2000
      --learning_rate 2e-3 --warmup_steps 100 --weight_decay 0.1 --adam_beta2 0.95 --logging_steps 100)
    ;;
  *) echo "there is no study '$1'; choose from finetune and pretrain" >&2 && exit 2 ;;
esac

held_out_loss() {
  "$program" eval --model_name_or_path "$1" "${scoring[@]}" --precision bf16 --json 2>/dev/null | numbers eval_loss -
}

# row NAME [--KEY VALUE]... prints the mean loss, its excess over that of the first row, and each seed's.
row() {
  local name=$1 seed
  shift
  for seed in ${SEEDS:-1 2 3}; do
    launch 1 --model_name_or_path "$model" "${training[@]}" --seed "$seed" --save_dtype bf16 "$@"
    held_out_loss "$scratch/run"
  done >"$scratch/losses"
  [[ -e $scratch/baseline ]] || cp "$scratch/losses" "$scratch/baseline"
  paste "$scratch/losses" "$scratch/baseline" |
    awk -v name="$name" '{sum += $1; base += $2; each = each sprintf(" %.4f", $1)}
      END {printf "| %s | %.4f | %+.2f%% |%s |\n", name, sum / NR, 100 * (sum / base - 1), each}'
}

echo '| Set-up | Held-out loss | Beside BF16 | By seed |'
echo '|---|---|---|---|'
[[ $1 == pretrain ]] || printf '| Before training | %.4f | | |\n' "$(held_out_loss "$model")"
row BF16 --precision bf16
row FP32 --precision fp32
row O0 --fp8.opt_level O0
row O1 --fp8.opt_level O1
row 'O2 and O3' --fp8.opt_level O3 # They are bitwise identical.
row O4 --fp8.opt_level O4
row 'O3, delayed' --fp8.recipe delayed
row 'O3, blockwise' --fp8.recipe blockwise
row 'O3, mxfp8' --fp8.recipe mxfp8
