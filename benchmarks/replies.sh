#!/usr/bin/env bash
# Answers 100 prompts in batches, one by one, and with transformers' batched generate. It prints a Markdown table.
#
#     benchmarks/replies.sh [MODEL]    (SmolLM2-135M-Instruct by default)
#
# Decoding is greedy, and loading is not timed. The prompts are model-written. PYTHON names a Python that has torch and
# transformers. Without BF16 instructions, set PEER_PRECISION=fp32.
set -euo pipefail
# shellcheck source=benchmarks/common.sh
source "$(dirname "$(readlink -f "$0")")/common.sh"
model=${1:-HuggingFaceTB/SmolLM2-135M-Instruct}
tokens=${MAX_NEW_TOKENS:-64}

for task in 'Explain %s to a child.' 'Write a short poem about %s.' 'Name three facts about %s.' \
  'Why do people study %s?' 'In one sentence, what is the most surprising thing about %s?' \
  'Write a quiz question about %s, and give its answer.' 'Translate "%s" into French.' \
  'I have to give a talk about %s tomorrow and have not started. How should I structure it?' \
  'What is a common mistake that people make about %s?' 'Suggest a title for a book about %s.'; do
  # shellcheck disable=SC2059 # Each task is a format.
  printf "$task\n" volcanoes 'the Moon' bees chess 'ancient Rome' bread 'prime numbers' whales jazz railways
done >"$scratch/prompts.txt"

# Both print "SECONDS TOKENS".
ours() {
  "$program" generate --model "$model" --input "$scratch/prompts.txt" --device cpu --max-new-tokens "$tokens" "$@" \
    2>&1 >/dev/null | sed -n 's/.*answered 100 rows with \([0-9]*\) tokens in \([0-9.]*\) s/\2 \1/p'
}
theirs() {
  peer replies "$model" "$scratch/prompts.txt" --max-new-tokens "$tokens" --precision "${PEER_PRECISION:-bf16}"
}

# row NAME FILE prints the round of the median time.
row() {
  sort -g "$2" | awk -v name="$1" '{seconds[NR] = $1; tokens[NR] = $2}
    END {i = int((NR + 1) / 2); printf "| %s | %.1f | %d | %.0f |\n", name, seconds[i], tokens[i], tokens[i] / seconds[i]}'
}

for ((round = 0; round < ${ROUNDS:-3}; ++round)); do
  ours >>"$scratch/batched"
  ours --batch-size 1 >>"$scratch/single"
  theirs >>"$scratch/peer"
done
echo "| 100 prompts, up to $tokens new tokens | Seconds | Tokens | Tokens a second |"
echo '|---|---|---|---|'
row 'fp8train, in batches' "$scratch/batched"
row 'fp8train, one by one' "$scratch/single"
row 'transformers, in one batch' "$scratch/peer"
