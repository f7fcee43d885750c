#!/usr/bin/env bash
# Runs scripts/gpu-check.sh on a program that only reports what it is told to, and checks its report.
set -euo pipefail
check=$(dirname "$(readlink -f "$0")")/../../scripts/gpu-check.sh
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT

cat >"$folder/program" <<'END'
#!/usr/bin/env bash
[[ $* =~ --output_dir\ ([^ ]*) ]] || exit 0
output=${BASH_REMATCH[1]} norm=2
[[ $* == *"--device cpu"* ]] || norm=${GPU_NORM:-2}
[[ $* != *"--offload_param true"* ]] || norm=${OFFLOADED_NORM:-$norm}
mkdir "$output" || exit 2 # As the real one refuses a folder that holds a model.
for step in {1..8}; do
  echo "{\"loss\":5,\"grad_norm\":$norm,\"tokens_per_second\":${step}00}"
done >"$output/metrics.jsonl"
echo '{"eval_loss": 0.9}' >"$output/summary.json"
echo "${MESSAGE:-}"
exit "${STATUS:-0}"
END
chmod +x "$folder/program"

# expect STATUS STEP PATTERN
expect() {
  local status=0
  PYTHON=false "$check" --binary "$folder/program" --only "$2" "$folder" || status=$?
  ((status == $1))
  grep -E "$3" "$folder/report.txt"
}

expect 0 training '^ok +fp8 delayed, first steps'
GPU_NORM=2.2 expect 1 training '^FAILED +fp8 current, first steps.* 0.10000 '
OFFLOADED_NORM=2.001 expect 1 training '^FAILED +offloading, first steps'
MESSAGE='warning: such matmuls run in BF16, which is slower' expect 1 training '^FAILED +fp8, full run.*in BF16'
expect 0 pretrain,sft,lora '^ok +lora, fp8 +500 tokens/s'
STATUS=75 expect 1 sft '^FAILED +sft, fp8 +500 tokens/s; status 75'
