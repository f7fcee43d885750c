# shellcheck shell=bash disable=SC2154 # gpu-check.sh sets binary, folder and work, and report.sh sets fault.
# The steps of gpu-check.sh that time jobs with random weights and tokens, in turn with PyTorch where Python has it.

readonly job_limit=120
python=${PYTHON:-python3}

# describe_job NAME MODEL ROWS_A_MICRO_BATCH MICRO_BATCHES STEPS LONGEST_ROW [SHORTEST_ROW]
describe_job() {
  job=$1 model=$root/benchmarks/models/$2 batch=$3 accumulation=$4 job_steps=$5
  rm -rf "$work/job"
  from_benchmarks random_rows $((batch * accumulation * job_steps)) "${@:6}" >"$work/rows.jsonl"
  model_keys=(--model_name_or_path "$model" --from_scratch true)
  job_keys=(--device cuda --train_file "$work/rows.jsonl" --max_length "$6"
    --per_device_train_batch_size "$batch"
    --max_steps "$job_steps" --logging_steps 1 --save_steps 0 --save_dtype bf16 --output_dir "$work/job")
}

# conclude_with_rate NAME FILE gives the median of the steps that ended. Unless it is the only one, it leaves out the
# first, which takes its memory from the driver and chooses or compiles kernels.
conclude_with_rate() {
  local rate
  rate=$(numbers tokens_per_second "$2" | awk 'NR > 1; END { if (NR == 1) print }' | from_benchmarks median)
  if [[ $rate == 0.0 ]]; then conclude "$1" "no rate"; else conclude "$1" "${rate%.*} tokens/s"; fi
}

# time_ours NAME [--KEY VALUE]... leaves the losses in $work/losses.
time_ours() {
  local name="$job, $1" run=("$binary" "${model_keys[@]}" "${job_keys[@]}" "${@:2}") metrics=$work/job/metrics.jsonl
  rm -rf "$work/job"
  attempt "$name" $job_limit "${run[@]}" --gradient_accumulation_steps "$accumulation"
  numbers loss "$metrics" >"$work/losses"
  conclude_with_rate "$name" "$metrics"
  [[ ! -s $work/losses && $fault == "not finished"* ]] || return 0
  rm -rf "$work/job"
  attempt "$name, shorter" $job_limit "${run[@]}"
  conclude_with_rate "$name, shorter" "$metrics"
}

# time_pytorch [OPTION]...
time_pytorch() {
  local name="$job, PyTorch"
  if ! "$python" -c 'import importlib.util as u, sys; sys.exit(not all(map(u.find_spec, sys.argv[1:])))' \
    torch transformers peft 2>/dev/null; then
    note skipped "$name" "$python lacks torch, transformers or peft; PYTHON names another"
    return
  fi
  attempt "$name" $((2 * job_limit)) "$python" "$root/benchmarks/peers/gpu_steps.py" "$model" "$work/rows.jsonl" \
    --batch "$batch" --accumulation "$accumulation" --steps "$job_steps" "$@"
  conclude_with_rate "$name" "$work/log"
}

# 512 rows of 1024 tokens a step, as LLMQ's authors measure.
step_pretrain() {
  local losses
  describe_job pretrain qwen2.5-1.5b 16 32 3 1024
  time_ours fp8
  losses=$(<"$work/losses")
  time_pytorch
  time_ours bf16 --precision bf16
  time_ours "fp8 tuned" --fp8.recipe delayed --fp8.grad_dtype fp32 --fp8.exclude '[]'
  FP8TRAIN_CUDA_GRAPHS=0 time_ours "fp8, no graphs"
  if [[ -n $losses && $losses == "$(<"$work/losses")" ]]; then
    note ok "pretrain, losses" "equal with and without graphs"
  else
    note FAILED "pretrain, losses" "missing, or not equal with and without graphs"
  fi
}

# No two micro-batches have the same number of tokens.
step_sft() {
  describe_job sft qwen2.5-1.5b 16 4 12 1024 64
  time_ours fp8
  time_pytorch
  time_ours bf16 --precision bf16
}

# Every row is full, as packing makes it. Adapters need a base in a file, which a run of one short step writes.
step_lora() {
  describe_job lora qwen3-8b 1 1 1 16
  stage "lora, a random base" $job_limit "$binary" "${model_keys[@]}" "${job_keys[@]}" --fp8.opt_level O4 || return
  mv "$work/job" "$work/base"
  describe_job lora qwen3-8b 2 4 5 2048
  model_keys=(--model_name_or_path "$work/base" --lora_r 16)
  time_ours fp8
  time_pytorch --lora-rank 16
  time_ours bf16 --precision bf16
  rm -rf "$work/base"
}

# Our largest kernels in one micro-batch of a model with two layers, into FOLDER/kernels.ncu-rep.
step_profile() {
  if ! command -v ncu >/dev/null; then
    note skipped profile "Nsight Compute's ncu is not in PATH"
    return
  fi
  describe_job profile qwen2.5-1.5b 16 1 1 1024
  mkdir -p "$work/two-layers"
  awk '/"num_hidden_layers"/ { sub(/[0-9]+/, 2) } 1' "$model/config.json" >"$work/two-layers/config.json"
  local run=("$binary" --model_name_or_path "$work/two-layers" --from_scratch true "${job_keys[@]}")
  # It leaves the verdict of the first run's check, whose kernels would otherwise be in the profile.
  FP8TRAIN_CUDA_GRAPHS=0 stage "profile, a plain run" $job_limit "${run[@]}" || return
  rm -rf "$work/job"
  FP8TRAIN_CUDA_GRAPHS=0 stage profile $job_limit ncu --clock-control none --set detailed --force-overwrite \
    --kernel-name 'regex:flash|quantize|gated|norm|entropy' --filter-mode per-launch-config --launch-count 1 \
    --export "$folder/kernels" "${run[@]}"
}
