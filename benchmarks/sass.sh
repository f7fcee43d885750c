#!/usr/bin/env bash
# Instructions for each element in the streaming kernels of a BF16 step, from the program's SASS. It needs cuobjdump.
#
#     benchmarks/sass.sh [ARCHITECTURE]    (sm_90a by default)
#
# A kernel's length, divided by the elements that a thread takes in one pass through it, is an upper bound: a thread
# skips the branches for other formats, and loops repeat only a part. Two things that aligned tensors never run are left
# out: blocks with 8-bit or 16-bit accesses, and the subroutines that divide extreme numbers.
set -euo pipefail
# shellcheck source=benchmarks/common.sh
source "$(dirname "$(readlink -f "$0")")/common.sh"

# A kernel's name as far as it tells them apart, the elements of a pass, and a label.
kernels='quantize<BF16, 0, true>|64|cast with transpose
quantize<BF16, 128, true>|64|cast with transpose, blockwise
quantize_norm<BF16, 0>|64|norm and cast
quantize_norm<BF16, 128>|64|norm and cast, blockwise
quantize_swiglu<BF16, 0>|64|SwiGLU and cast
quantize_swiglu<BF16, 128>|64|SwiGLU and cast, blockwise
quantize_swiglu_backward<BF16, 0>|64|SwiGLU backward and cast
quantize_swiglu_backward<BF16, 128>|64|SwiGLU backward and cast, blockwise
swiglu<BF16, fp8train::activation::SiluLogit|8|SwiGLU
swiglu_backward<BF16, fp8train::activation::SiluLogit|8|SwiGLU backward
add_norm<BF16|16|norm
add_norm_backward<BF16|16|norm backward
rotate<BF16, false|16|rotary
rotate_backward<BF16, false, false>|16|rotary backward
cross_entropy<F32, Uncapped|16|cross-entropy
store_state<BF16|8|gradient into BF16
store_state<Narrow<unsigned char, Layout{4, 3|16|gradient into E4M3'

cuobjdump --dump-sass --gpu-architecture "${1:-sm_90a}" "$program" | c++filt | KERNELS=$kernels awk '
  function end_block() {
    if (!is_narrow) length_of[name] += block
    block = is_narrow = 0
  }
  /Function :/ {
    end_block()
    name = $0
    gsub(/.*Function : (void )?|fp8train::(cuda|format)::|\(anonymous namespace\)::/, "", name)
    in_subroutines = 0
    split("", called)
  }
  $1 ~ /^\/\*[0-9a-f]+\*\/$/ {
    address = $1
    gsub(/^\/\*0*|\*\/$/, "", address)
    if (address in called) in_subroutines = 1
    if (/CALL/ && match($0, /0x[0-9a-f]+/)) called[substr($0, RSTART + 2, RLENGTH - 2)]
    if (!in_subroutines && $2 !~ /^NOP/) ++block
    if (/(LDG|STG)\.E\.[US](8|16)/) is_narrow = 1
    if (/BRA|BSYNC|EXIT/) end_block()
  }
  END {
    end_block()
    print "| Kernel | Instructions | For each element |\n|---|---|---|"
    count = split(ENVIRON["KERNELS"], rows, "\n")
    for (i = 1; i <= count; ++i) {
      split(rows[i], row, "|")
      found = 0
      for (name in length_of) if (index(name, row[1]) == 1) found = length_of[name]
      if (!found) {
        print "sass.sh: the program has no kernel " row[1] > "/dev/stderr"
        exit 1
      }
      printf "| %s | %d | %.1f |\n", row[3], found, found / row[2]
    }
  }'
