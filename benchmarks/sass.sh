#!/usr/bin/env bash
# Instructions an element in the FP8 casts of BF16 tensors, from the program's SASS. It needs cuobjdump and no GPU.
#
#     benchmarks/sass.sh [ARCHITECTURE]    (sm_90a by default)
#
# These kernels have no loops, and a thread takes a patch of 8 × 8 elements. So a kernel's length divided by 64 is an
# upper bound: it includes both FP8 formats, saturated values and the edges, of which a thread runs only some. It
# leaves out the subroutines at the kernel's end, which divide numbers of extreme exponents for the scale.
set -euo pipefail
# shellcheck source=benchmarks/common.sh
source "$(dirname "$(readlink -f "$0")")/common.sh"

echo '| Kernel | Scales | Instructions | For each element |'
echo '|---|---|---|---|'
cuobjdump --dump-sass --gpu-architecture "${1:-sm_90a}" "$program" | c++filt | awk '
  function finish() {
    if (name != "") printf "| `%s` | %s | %d | %.1f |\n", name, scales, count, count / 64
    found += name != ""
    name = ""
  }
  /Function :/ {
    finish()
    if (!match($0, /quantize[a-z_]*<fp8train::format::BF16, (true|false)(, true)?>/)) next
    split(substr($0, RSTART, RLENGTH), words, /[<>,] */)
    name = words[1]
    scales = words[3] == "true" ? "per tensor" : "blockwise"
    count = in_subroutines = 0
    split("", called)
  }
  $1 ~ /^\/\*[0-9a-f]+\*\/$/ {
    address = $1
    gsub(/^\/\*0*|\*\/$/, "", address)
    if (address in called) in_subroutines = 1
    if (/CALL/ && match($0, /0x[0-9a-f]+/)) called[substr($0, RSTART + 2, RLENGTH - 2)]
    if (!in_subroutines && $2 !~ /^NOP/) ++count
  }
  END {
    finish()
    exit found == 0
  }' | sort
