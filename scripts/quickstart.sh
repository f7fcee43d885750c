#!/usr/bin/env bash
# Installs missing packages, builds fp8train and runs configs/sft.yaml. Arguments go to fp8train:
#
#     scripts/quickstart.sh --train_file mine.jsonl --output_dir mine
#
# It builds CUDA for the GPUs that nvidia-smi shows, or not at all. CUDAARCHS names others, as on a login node.
set -euo pipefail
# shellcheck source=scripts/common.sh
source "$(dirname "$(readlink -f "$0")")/common.sh"

config=(--config "$root/configs/sft.yaml")
for argument in "$@"; do
  [[ ${argument%%=*} != --config ]] || config=()
done

CCACHE_DEPEND=1 build quickstart # In this mode an empty cache costs no second run of the preprocessor.
say "Running $root/build/bin/fp8train" "${config[@]}" "$@"
exec "$root/build/bin/fp8train" "${config[@]}" "$@"
