# shellcheck shell=bash
# What the benchmarks of complete jobs share: the program, a scratch folder, random data, and reading a run's reports.

here=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
program=${FP8TRAIN:-$here/../build/bin/fp8train}
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
export FP8TRAIN_CACHE=$scratch/cache
tables=()
wrapper=() # Words before the program on each rank.
python=${PYTHON:-python3}

# PyTorch is up to twice as fast if its allocator keeps its memory, in huge pages.
tuned=(env OMP_PROC_BIND=true
  GLIBC_TUNABLES=glibc.malloc.hugetlb=1:glibc.malloc.mmap_max=0:glibc.malloc.trim_threshold=17179869184)

# peer NAME [ARGUMENT]... runs a script of benchmarks/peers.
peer() {
  "${wrapper[@]}" "${tuned[@]}" "$python" "$here/peers/$1.py" "${@:2}" 2>"$scratch/log" || {
    cat "$scratch/log" >&2
    return 1
  }
}

# random_rows COUNT LONGEST [SHORTEST] prints rows of random token ids.
random_rows() {
  awk -v count="$1" -v longest="$2" -v shortest="${3:-$2}" 'BEGIN {
    srand(1)
    for (row = 0; row < count; ++row) {
      tokens = shortest == longest ? longest : shortest + int(rand() * (longest - shortest + 1))
      printf "{\"input_ids\": ["
      for (i = 0; i < tokens; ++i) printf "%s%d", i ? ", " : "", 3 + int(rand() * 40000)
      print "]}"
    }
  }'
}

# launch RANKS [--KEY VALUE]... trains into $scratch/run, without checkpoints unless it is given save_steps.
launch() {
  local ranks=$1 launcher=()
  shift
  [[ " $* " == *" --save_steps "* ]] || set -- --save_steps 0 "$@"
  ((ranks == 1)) || launcher=(mpirun --allow-run-as-root --oversubscribe --bind-to none -np "$ranks")
  rm -rf "$scratch/run"
  "${launcher[@]}" "${wrapper[@]}" "$program" --output_dir "$scratch/run" "$@" \
    >"$scratch/log" 2>&1 </dev/null || {
    cat "$scratch/log" >&2
    return 1
  }
}

# train RANKS MODEL [--KEY VALUE]... launches benchmarks/models/MODEL from scratch on $scratch/rows.jsonl.
train() {
  launch "$1" --model_name_or_path "$here/models/$2" --from_scratch true --dropout 0 \
    --train_file "$scratch/rows.jsonl" --save_dtype bf16 "${@:3}"
}

# numbers KEY FILE prints each value of a numeric JSON key.
numbers() { grep -o "\"$1\": *[0-9.e+]*" "$2" | sed 's/.*: *//'; }

# megabytes KEY prints a count of bytes from the last run's summary.
megabytes() { numbers "$1" "$scratch/run/summary.json" | awk '{printf "%.0f", $1 / 1e6}'; }

median() { sort -g | awk '{value[NR] = $1} END {printf "%.1f\n", (value[int((NR + 1) / 2)] + value[int(NR / 2) + 1]) / 2}'; }

# print_tables NAME... calls the function of each name, or of each in `tables` if there is none.
print_tables() {
  local table
  (($# > 0)) || set -- "${tables[@]}"
  for table in "$@"; do
    if [[ " ${tables[*]} " != *" $table "* ]]; then
      echo "there is no table '$table'; choose from: ${tables[*]}" >&2
      exit 2
    fi
    "$table"
    echo
  done
}

# The last run's tokens a second in each step but the first, which takes its memory from the system.
warm_speeds() { numbers tokens_per_second "$scratch/run/metrics.jsonl" | tail -n +2; }
