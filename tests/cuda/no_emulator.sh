#!/usr/bin/env bash
# no_emulator.sh PROGRAM fails if the program holds any of the emulator, or cannot start without NVIDIA's libraries.
set -euo pipefail

symbols=$(nm --demangle "$1")
libraries=$(readelf --dynamic "$1")
if grep -m 5 -E 'fp8train::emulator|_fcontext' <<<"$symbols"; then
  echo "$1 holds the emulator"
  exit 1
fi
if grep -E 'NEEDED.*lib(cuda|cublas|nccl|boost)' <<<"$libraries"; then
  echo "$1 needs a library that it must not"
  exit 1
fi
