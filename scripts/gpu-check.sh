#!/usr/bin/env bash
# Checks and times fp8train on a GPU, and keeps each result in FOLDER/report.txt as it comes. Exits with 1 if any failed.
#
#     scripts/gpu-check.sh [--binary FILE] [--device cuda|cpu] [--speed | --all | --only STEP,...] FOLDER
#
# By default it runs the checks, in 12 minutes at most. --speed runs the timed jobs, which need a card of 80 GB. --all
# runs every step, the most valuable first: selftest, training, ranks, sanitizers, pretrain, sft, lora, profile, bench.
#
# It builds and installs nothing, and needs only bash, awk, coreutils and the CUDA toolkit. scripts/gpu-bundle.sh packs
# it with a binary for a bare host. See docs/gpu.md.
set -uo pipefail
export LC_ALL=C
# shellcheck source=scripts/common.sh
source "$(dirname "$(readlink -f "$0")")/common.sh"

readonly checks=(selftest training ranks sanitizers) timed_jobs=(pretrain sft lora)
readonly all_steps=("${checks[@]}" "${timed_jobs[@]}" profile bench)

usage() {
  echo "usage: $(basename "$0") [--binary FILE] [--device cuda|cpu] [--speed | --all | --only STEP,...] FOLDER" >&2
  exit 2
}

binary=$root/build-portable/bin/fp8train
device=cuda
folder=
steps=("${checks[@]}" bench)
while (($# > 0)); do
  case $1 in
    --binary) (($# > 1)) || usage; binary=$2; shift ;;
    --device) (($# > 1)) || usage; device=$2; shift ;;
    --only) [[ -n ${2:-} ]] || usage; IFS=, read -ra steps <<<"$2"; shift ;;
    --speed) steps=("${timed_jobs[@]}") ;;
    --all) steps=("${all_steps[@]}") ;;
    -*) usage ;;
    *) [[ -z $folder ]] || usage; folder=$1 ;;
  esac
  shift
done
[[ -n $folder && ($device == cuda || $device == cpu) ]] || usage
for step in "${steps[@]}"; do
  [[ " ${all_steps[*]} " == *" $step "* ]] || die "there is no step '$step'; choose from: ${all_steps[*]}"
done
[[ -f $binary && -x $binary ]] || die "$binary is not a program; make it with scripts/build-portable.sh, or use --binary"
binary=$(realpath -- "$binary")

work=$(mktemp -d) || die "cannot make a temporary folder"
trap 'jobs -p | xargs -r kill; rm -rf "$work"' EXIT
export XDG_CACHE_HOME=$work/cache # So that the first run's check runs too.
toolkit=${CUDA_HOME:-/usr/local/cuda}
PATH=$PATH:$toolkit/bin:$toolkit/compute-sanitizer
export LD_LIBRARY_PATH=${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}$toolkit/lib64

# shellcheck source=scripts/gpu-check/report.sh
source "$root/scripts/gpu-check/report.sh"
# shellcheck source=scripts/gpu-check/checks.sh
source "$root/scripts/gpu-check/checks.sh"
# shellcheck source=scripts/gpu-check/speed.sh
source "$root/scripts/gpu-check/speed.sh"

begin_report "$folder"
for step in "${steps[@]}"; do
  if [[ $device == cpu && $step != selftest && $step != training && $step != bench ]]; then
    note skipped "$step" "the device is the CPU"
  else
    "step_$step"
  fi
done
end_report
