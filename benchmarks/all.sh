#!/usr/bin/env bash
# Every figure of docs/performance.md, as Markdown on standard output, and its plot. It takes hours on two cores.
#
#     benchmarks/all.sh DOLLY_JSONL TEXT_FILE MNIST_DIR
#
# TEXT_FILE is Tiny Shakespeare. PYTHON names a Python that has torch and transformers.
set -euo pipefail
# shellcheck source=benchmarks/common.sh
source "$(dirname "$(readlink -f "$0")")/common.sh"
usage='name the Dolly file, the text file and the folder of MNIST'
dolly=${1:?$usage} text=${2:?$usage} mnist=${3:?$usage}

section() { printf '\n## %s\n\n' "$1"; }

section 'Beside PyTorch'
"$here/speed.sh" | tee "$scratch/speed.md"
"$here/plot.sh" <"$scratch/speed.md" >"$here/../docs/performance.svg"
section Replies
"$here/replies.sh"
section Kernels
"$program" bench --device cpu
section Quality
"$here/quality.sh" finetune "$dolly"
echo
"$here/quality.sh" pretrain "$text"
section DPO
"$here/dpo.sh" "$dolly"
section 'Several ranks'
"$here/zero.sh"
"$here/finetune.sh" "$dolly" "$scratch/models"
section MNIST
"$here/mnist.sh" "$mnist"
section Tokenizing
head -n 2000 "$dolly" | cat "$text" - >"$scratch/lines.txt"
"$here/tokenize.sh" "$scratch/models/fp8" "$scratch/lines.txt"
