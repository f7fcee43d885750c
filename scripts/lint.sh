#!/usr/bin/env bash
# Installs the linters and runs them. It changes no source file.
#
#     scripts/lint.sh [format] [layers] [shell] [python] [tidy]    (all by default)
set -euo pipefail
# shellcheck source=scripts/common.sh
source "$(dirname "$(readlink -f "$0")")/common.sh"
cd "$root"

cache=${XDG_CACHE_HOME:-$HOME/.cache}/fp8train/lint
tidy=${CLANG_TIDY:-clang-tidy-22} # It skips system headers, which makes it several times as fast as older ones.
python_tools=(ruff==0.17.8 mypy==2.5.0)

# for_files PATTERN... -- COMMAND... runs the command on the files that git does not ignore, if any match.
for_files() {
  local patterns=()
  while [[ $1 != -- ]]; do
    patterns+=("$1")
    shift
  done
  shift
  git ls-files -z --cached --others --exclude-standard -- "${patterns[@]}" | xargs -0 --no-run-if-empty "$@"
}

lint_format() {
  install_packages clang-format
  for_files '*.cpp' '*.hpp' '*.cu' '*.cuh' -- clang-format --dry-run --Werror
}

lint_layers() {
  for_files 'include/*' 'kernels/*' 'src/*' 'apps/*' -- awk -f scripts/layers.awk
}

lint_shell() {
  install_packages shellcheck
  for_files '*.sh' '*.sbatch' .ci/run -- shellcheck --external-sources
}

lint_python() {
  install_packages python3-venv
  [[ -x $cache/venv/bin/pip && -x $cache/venv/bin/python ]] || python3 -m venv --clear "$cache/venv"
  "$cache/venv/bin/pip" install --quiet --disable-pip-version-check "${python_tools[@]}"
  for_files '*.py' -- "$cache/venv/bin/ruff" check --no-cache
  for_files '*/peers/*.py' -- \
    "$cache/venv/bin/mypy" --disallow-untyped-defs --ignore-missing-imports --cache-dir "$cache/mypy"
}

# Skips a file that was clean with the same text, compile commands, headers, checks and clang-tidy.
tidy_file() {
  local key output
  key=$({ echo "$shared_key" && grep -F -- "$1" build-files/tidy/compile_commands.json && cat "$1"; } | sha256sum)
  local stamp=$cache/tidy/${key%% *}
  [[ ! -e $stamp ]] || return 0
  # Warnings are the compiler's business, omp.h is GCC's, and the static analyzer's deep mode would double the time.
  local flags=(-w -idirafter"$gcc_headers" -Xclang -analyzer-config -Xclang mode=shallow)
  if ! output=$("$tidy" -p build-files/tidy --quiet "${flags[@]/#/--extra-arg=}" "$1" 2>&1); then
    echo "$output"
    return 1
  fi
  touch "$stamp"
}

# The CPU kernels are compiled five times. One reading is enough for a source that does not ask which of them it is in.
drop_repeated_commands() {
  # shellcheck disable=SC2016 # jq expands $varying.
  jq --arg varying "$(grep -rlE 'FP8TRAIN_CPU_(AVX|EMULATION)' "$root/kernels/cpu")" \
    'group_by(.file) | map(if .[0].file | inside($varying) then .[] else .[0] end)' build-files/compile_commands.json
}

# The cross compiler's commands for the sources that ask for NEON, and for the tests that only it builds.
arm_commands() {
  # shellcheck disable=SC2016 # jq expands $sources.
  jq --arg sources "$(grep -rl FP8TRAIN_CPU_NEON "$root/kernels/cpu" && ls "$root"/tests/backend/arm/*.cpp)" \
    'map(select(.file | inside($sources)))' build-arm/compile_commands.json
}

# It reads .cu files as the emulated build compiles them, as C++: clang-tidy's own CUDA support lags the toolkit.
lint_tidy() {
  install_packages "$tidy" jq
  gcc_headers=$(g++ -print-file-name=include)
  configure files
  configure_for_arm
  mkdir -p "$cache/tidy" build-files/tidy
  { drop_repeated_commands && arm_commands; } | jq --slurp add >build-files/tidy/compile_commands.json
  shared_key=$({ "$tidy" --version && for_files '*.hpp' '*.cuh' '*.clang-tidy' scripts/lint.sh -- sha256sum; } | sha256sum)
  export cache shared_key tidy gcc_headers
  export -f tidy_file
  # shellcheck disable=SC2016 # The inner shell expands $1.
  jq --raw-output 'map(.file) | unique[]' build-files/tidy/compile_commands.json |
    xargs --delimiter='\n' --max-args=1 --max-procs="$(nproc)" bash -c 'tidy_file "$1"' _
}

(($# > 0)) || set -- format layers shell python tidy
install_packages git
for check in "$@"; do
  declare -F "lint_$check" >/dev/null || die "there is no check '$check'; choose from format, layers, shell, python and tidy"
  say "Lint: $check"
  "lint_$check"
done
say "Lint is clean"
