#!/usr/bin/env bash
# Builds the portable program, and packs it with all else that scripts/gpu-check.sh needs on a bare GPU host.
#
#     scripts/gpu-bundle.sh [CMAKE OPTION]...    writes build-portable/fp8train-gpu.tar.gz
set -euo pipefail
# shellcheck source=scripts/common.sh
source "$(dirname "$(readlink -f "$0")")/common.sh"

readonly most_mib=64 bundle=$root/build-portable/fp8train-gpu.tar.gz

"$root/scripts/build-portable.sh" "$@"
tar --create --gzip --file "$bundle" --directory "$root" --transform 's,^,fp8train-gpu/,' \
  build-portable/bin/fp8train scripts/{common.sh,gpu-check.sh,gpu-check} configs \
  benchmarks/{common.sh,models,peers/gpu_steps.py}
bytes=$(stat --format=%s "$bundle")
((bytes < most_mib << 20)) || die "$bundle has $bytes bytes, more than $most_mib MiB"
say "$bundle has $((bytes >> 10)) KiB. Copy it to the host, and run there:"
echo "tar -xf fp8train-gpu.tar.gz && fp8train-gpu/scripts/gpu-check.sh --all results"
