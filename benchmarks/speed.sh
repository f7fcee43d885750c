#!/usr/bin/env bash
# Speed and peak resident memory on the CPU, beside PyTorch. It prints Markdown tables, and needs GNU time.
#
#     benchmarks/speed.sh [steps] [avx2] [families] [scaling] [attention] [growth] [generation]    (all by default)
#
# PYTHON names a Python that has torch and transformers. Without BF16 instructions, set PEER_PRECISION=fp32.
# The two sides take ROUNDS turns, so that a drift in the machine's speed meets both.
set -euo pipefail
# shellcheck source=benchmarks/common.sh
source "$(dirname "$(readlink -f "$0")")/common.sh"
wrapper=(time --output "$scratch/usage" --format %M)
rounds=${ROUNDS:-3}
steps=6
settling=2 # The steps in which either side still takes memory from the system.

last_megabytes() { awk '{print $1 * 1024 / 1e6}' "$scratch/usage"; }

# record SIDE keeps the speeds on standard input, and the memory of the run that has just ended.
record() {
  cat >>"$scratch/$1.speed"
  last_megabytes >>"$scratch/$1.memory"
}

# compare NAME OURS THEIRS prints a row of the two sides' medians.
compare() {
  echo "$(median <"$scratch/$2.speed") $(median <"$scratch/$3.speed")" \
    "$(median <"$scratch/$2.memory") $(median <"$scratch/$3.memory")" |
    awk -v name="$1" '{printf "| %s | %.0f | %.0f | %.2f× | %.2f | %.2f | %.2f× |\n",
      name, $1, $2, $1 / $2, $3 / 1000, $4 / 1000, $3 / $4}'
}

header() {
  echo "| Work | Tokens a second | $1 | Speed | Peak GB | $1 | Memory |"
  echo '|---|---|---|---|---|---|---|'
}

# ours SIDE MODEL BATCH LENGTH [--KEY VALUE]...
ours() {
  random_rows $(($3 * steps)) "$4" >"$scratch/rows.jsonl"
  train 1 "$2" --device cpu --per_device_train_batch_size "$3" --max_length "$4" "${@:5}"
  numbers tokens_per_second "$scratch/run/metrics.jsonl" | tail -n +$((settling + 1)) | record "$1"
}

# theirs SIDE MODEL PRECISION
theirs() {
  peer steps "$here/models/$2" --precision "$3" --batch 4 --length 256 --steps "$steps" >"$scratch/lines"
  numbers tokens_per_second "$scratch/lines" | tail -n +$((settling + 1)) | record "$1"
}

# compare_steps PEER_PRECISION
compare_steps() {
  local round
  rm -f "$scratch"/*.speed "$scratch"/*.memory
  for ((round = 0; round < rounds; ++round)); do
    ours gpt2 gpt2 4 256
    theirs torch_gpt2 gpt2 "$1"
    ours least gpt2 4 256 --fp8.opt_level O4 --gradient_checkpointing true
    ours blockwise gpt2 4 256 --fp8.recipe blockwise
    ours bf16 gpt2 4 256 --precision bf16
    ours smollm2 smollm2-135m 4 256
    theirs torch_smollm2 smollm2-135m "$1"
  done
  header "PyTorch $1"
  compare 'GPT-2 124M' gpt2 torch_gpt2
  compare 'SmolLM2-135M' smollm2 torch_smollm2
  compare 'GPT-2 at O4 with recomputation' least torch_gpt2
  compare 'GPT-2 with blockwise' blockwise torch_gpt2
  compare 'GPT-2 in our own BF16' bf16 torch_gpt2
}

steps() { compare_steps "${PEER_PRECISION:-bf16}"; }

avx2() {
  FP8TRAIN_CPU_ISA=avx2 ATEN_CPU_CAPABILITY=avx2 MKL_ENABLE_INSTRUCTIONS=AVX2 ONEDNN_MAX_CPU_ISA=AVX2 compare_steps fp32
}

families() {
  local round model precision=${PEER_PRECISION:-bf16}
  rm -f "$scratch"/*.speed "$scratch"/*.memory
  header "PyTorch $precision"
  for model in qwen3.5-4-layers small-mixture; do
    for ((round = 0; round < rounds; ++round)); do
      ours "$model" "$model" 4 256
      theirs "torch_$model" "$model" "$precision"
    done
    compare "$model" "$model" "torch_$model"
  done
}

# variant NAME MODEL SED_SCRIPT BATCH LENGTH prints a row for a model with a changed config.
variant() {
  mkdir -p "$scratch/variant"
  sed "$3" "$here/models/$2/config.json" >"$scratch/variant/config.json"
  random_rows $(($4 * 3)) "$5" >"$scratch/rows.jsonl"
  launch 1 --model_name_or_path "$scratch/variant" --from_scratch true --train_file "$scratch/rows.jsonl" \
    --save_dtype bf16 --device cpu --per_device_train_batch_size "$4" --max_length "$5"
  echo "$(warm_speeds | median) $(megabytes peak_memory_bytes) $(megabytes state_bytes)" |
    awk -v name="$1" '{printf "| %s | %.0f | %d |\n", name, $1, $2 - $3}'
}

# The first two rows have equal batches, of sequences that differ in length. The experts' batch is large, so that the
# optimizer, which passes over all of them, is a small part of a step.
scaling() {
  local delta_net='s/248320/40960/; s/"num_hidden_layers": 4/"num_hidden_layers": 2/'
  echo '| Work | Tokens a second | MB beyond the state |'
  echo '|---|---|---|'
  variant 'DeltaNet, 10 × 1,024 tokens' qwen3.5-4-layers "$delta_net" 10 1024
  variant 'DeltaNet, 1 × 10,240 tokens' qwen3.5-4-layers "$delta_net" 1 10240
  variant '4 of 32 experts' small-mixture '' 32 256
  variant '4 of 64 experts' small-mixture 's/"num_experts": 32/"num_experts": 64/' 32 256
  variant '8 of 32 experts' small-mixture 's/"num_experts_per_tok": 4/"num_experts_per_tok": 8/' 32 256
}

attention() {
  local shape batch length ours
  echo '| Attention, forward and backward | Milliseconds | PyTorch | Speed |'
  echo '|---|---|---|---|'
  "$program" bench --device cpu --only 'tokens dropout 0 ' >"$scratch/bench"
  for shape in '4 256' '1 1024'; do
    read -r batch length <<<"$shape"
    ours=$(grep "$batch x $length tokens" "$scratch/bench" | grep -o '[0-9.]* ms' | awk '{sum += $1} END {print sum}')
    peer attention --batch "$batch" --length "$length" | numbers milliseconds - |
      awk -v name="$batch × $length tokens" -v ours="$ours" '{printf "| %s | %.1f | %.1f | %.1f× |\n", name, ours, $1, $1 / ours}'
  done
}

# The state is the same in every row, so the rest of the memory is what the work needs.
growth() {
  local shape batch length steps=2 settling=1
  echo '| SmolLM2-135M | Tokens a second | MB beyond the state | For each token |'
  echo '|---|---|---|---|'
  for shape in '4 256' '40 256' '1 4096'; do
    read -r batch length <<<"$shape"
    ours "$shape" smollm2-135m "$batch" "$length"
    echo "$(median <"$scratch/$shape.speed") $(megabytes peak_memory_bytes) $(megabytes state_bytes)" |
      awk -v name="$batch × $length tokens" -v tokens=$((batch * length)) \
        '{printf "| %s | %.0f | %d | %.2f |\n", name, $1, $2 - $3, ($2 - $3) / tokens}'
  done
}

# seconds_for TOKENS prints how long a run takes that continues a story, which this model never ends.
seconds_for() {
  command time --output "$scratch/usage" --format %e "$program" generate --device cpu --raw --max-new-tokens "$1" \
    --model HuggingFaceTB/SmolLM2-135M-Instruct --prompt 'Once upon a time' >"$scratch/log" 2>&1
  grep -q 'stopped at --max-new-tokens' "$scratch/log" && cat "$scratch/usage"
}

# Each token reads all weights once. The difference of two runs leaves out the loading.
generation() {
  local round tokens=512 gigabytes=0.269 bandwidth
  echo '| SmolLM2-135M in BF16: tokens a second | GB/s of weights | Peak GB/s |'
  echo '|---|---|---|'
  seconds_for 1 >/dev/null # Downloads the model.
  for ((round = 0; round < rounds; ++round)); do
    bandwidth=$("$program" bench --device cpu --only 'memory read' | awk '/memory read/ {print $6}')
    echo "$(seconds_for $((tokens + 1))) $(seconds_for 1) $bandwidth" | awk -v tokens="$tokens" -v size="$gigabytes" \
      '{rate = tokens / ($1 - $2); printf "| %.0f | %.1f | %.1f |\n", rate, rate * size, $3}'
  done
}

tables=(steps avx2 families scaling attention growth generation)
print_tables "$@"
