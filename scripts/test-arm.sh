#!/usr/bin/env bash
# Installs missing packages, cross-compiles the CPU kernels for AArch64 in build-arm/, and tests them under qemu-user.
#
#     scripts/test-arm.sh [--all]
#
# It runs the table of cases on neon and on portable. Of the cases of matmul and attention it takes one in five, unless
# --all is given.
set -euo pipefail
# shellcheck source=scripts/common.sh
source "$(dirname "$(readlink -f "$0")")/common.sh"

case $* in
  '') stride=5 ;;
  --all) stride=1 ;;
  *) die "usage: scripts/test-arm.sh [--all]" ;;
esac

install_packages qemu-user
configure_for_arm
cd "$root/build-arm"
say "Building for AArch64"
cmake --build . >&2

# A Cortex-A53 has only Armv8.0, so a later instruction ends the program.
emulate() { OMP_WAIT_POLICY=passive qemu-aarch64 -cpu cortex-a53 -L /usr/aarch64-linux-gnu "$@"; }

say "Running the tests under qemu"
status=0
emulate ./neon_test || status=1
FP8TRAIN_CPU_ISA=portable emulate ./table_test portable "$stride" &
FP8TRAIN_CPU_ISA='' emulate ./table_test neon "$stride" || status=1
wait $! || status=1
exit "$status"
