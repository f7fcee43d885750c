# shellcheck shell=bash disable=SC2154 # gpu-check.sh sets binary, device, toolkit and work.
# The steps of gpu-check.sh that look for wrong results.

# The most that the validation loss of configs/tiny.yaml may be. Untrained, it is 6.9.
readonly most_loss=1.5
# How far a loss or a gradient norm of the first steps may lie from the CPU's, as a share of it.
readonly first_steps=8
declare -Ar most_gap=([fp8]=0.02 [bf16]=0.005)

step_selftest() { stage selftest 100 "$binary" selftest --device "$device"; }

step_bench() {
  local -A limit=([cuda]=100 [cpu]=330)
  stage bench "${limit[$device]}" "$binary" bench --device "$device"
}

# take_first_steps NAME FILE OPTION... trains on rows of many lengths, with heads of 128 and an odd vocabulary, and
# writes the losses and gradient norms to FILE.
take_first_steps() {
  local key
  from_benchmarks random_rows 8 200 20 >"$work/rows.jsonl"
  rm -rf "$work/first"
  attempt "$1" 20 "$binary" "${@:3}" \
    --model_name_or_path "$root/benchmarks/models/tiny-qwen2" --from_scratch true --train_file "$work/rows.jsonl" \
    --per_device_train_batch_size 4 --learning_rate 1e-4 --max_steps $first_steps --logging_steps 1 --save_steps 0 \
    --output_dir "$work/first"
  [[ -z $fault ]] || return 1
  for key in loss grad_norm; do numbers $key "$work/first/metrics.jsonl"; done >"$2"
}

compare_offloading() {
  local name="offloading, first steps" on verdict=FAILED
  for on in false true; do
    take_first_steps "$name, $on" "$work/offloading-$on" --device "$device" --offload_optimizer $on --offload_param $on \
      --activation_offloading $on || { conclude "$name" "with the keys $on"; return; }
  done
  [[ -s $work/offloading-true ]] && cmp -s "$work/offloading-false" "$work/offloading-true" && verdict=ok
  note $verdict "$name" "losses and gradient norms must be identical with and without"
}

# compare_first_steps PRECISION [RECIPE]
compare_first_steps() {
  local name="$*, first steps" side gap verdict=FAILED
  for side in "$device" cpu; do
    take_first_steps "$name on $side" "$work/first-$side" --device "$side" --precision "$1" ${2:+--fp8.recipe "$2"} ||
      { conclude "$name" "on $side"; return; }
  done
  gap=$(paste "$work/first-$device" "$work/first-cpu" | awk -v wanted=$((2 * first_steps)) '
    NF == 2 && $2 > 0 { gap = ($1 > $2 ? $1 - $2 : $2 - $1) / $2; if (gap > worst) worst = gap; ++pairs }
    END { if (pairs == wanted) printf "%.5f", worst }')
  [[ -n $gap ]] && awk "BEGIN { exit !($gap <= ${most_gap[$1]}) }" && verdict=ok
  note $verdict "$name" "losses and gradient norms within ${gap:-(missing)} of the CPU's (at most ${most_gap[$1]})"
}

# train_tiny NAME SECONDS COMMAND... where the command lacks the config and the output folder.
train_tiny() {
  local loss
  rm -rf "$work/tiny"
  attempt "$@" --config "$root/configs/tiny.yaml" --device "$device" --output_dir "$work/tiny"
  loss=$(numbers eval_loss "$work/tiny/summary.json")
  [[ -n $fault ]] || awk "BEGIN { exit !(${loss:-99} <= $most_loss) }" || fault="it has not learnt"
  conclude "$1" "validation loss ${loss:0:6} (at most $most_loss)"
}

step_training() {
  local precision
  if [[ $device != cpu ]]; then
    compare_first_steps fp8 current
    compare_first_steps fp8 delayed
    compare_first_steps bf16
    compare_offloading
  fi
  for precision in fp8 bf16; do
    train_tiny "$precision, full run" 30 "$binary" --precision $precision
  done
}

step_ranks() {
  local name="two GPUs"
  if (($(timeout 10 nvidia-smi --list-gpus 2>/dev/null | grep -c '^GPU') < 2)); then
    note skipped "$name" "there is no second GPU"
  elif ! command -v mpirun >/dev/null || grep -q '^mpi: none' "$work/host"; then
    note skipped "$name" "it needs mpirun, and a --binary that was built with MPI"
  else
    train_tiny "$name" 60 env OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 \
      mpirun -np 2 --bind-to none "$binary" --zero_stage 3 --ddp_timeout 30
  fi
}

step_sanitizers() {
  local tool suites
  if ! command -v compute-sanitizer >/dev/null; then
    note FAILED sanitizers "compute-sanitizer is not in PATH or $toolkit; set CUDA_HOME"
    return
  fi
  for tool in memcheck racecheck synccheck initcheck; do
    # cuBLASLt's kernels are not ours to mend. Only memcheck, which sees the arguments that they get, runs them.
    suites=()
    [[ $tool == memcheck ]] || suites=(--skip 'fast products:' 'graphs:')
    # The program checks every status itself, and NVIDIA's libraries make calls that they expect to fail.
    stage $tool 60 compute-sanitizer --tool $tool --error-exitcode 1 --print-limit 20 --report-api-errors no \
      "$binary" selftest --device cuda --short "${suites[@]}"
  done
}
