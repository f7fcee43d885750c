# shellcheck shell=bash disable=SC2154 # gpu-check.sh sets binary, device and work.
# The stages of gpu-check.sh and their report, which is written after each so that a run that is cut short leaves it.

readonly grace=3 most_log_lines=300
failed=0
outcome="unfinished"

describe_host() {
  date --utc '+%F %T UTC'
  uname -srm
  if command -v nvidia-smi >/dev/null; then
    timeout 10 nvidia-smi --query-gpu=name,compute_cap,driver_version,memory.total,power.limit --format=csv
  else
    echo "no nvidia-smi"
  fi
  timeout 10 "$binary" --version
}

write_report() {
  { echo "fp8train on $device: $outcome" && echo && cat "$work/host" && echo && cat "$work/verdicts" "$work/logs"; } >"$report"
}

# begin_report FOLDER
begin_report() {
  report=$1/report.txt
  touch "$work/verdicts" "$work/logs"
  describe_host >"$work/host" 2>&1
  { mkdir -p -- "$1" && write_report; } || die "cannot write $report"
}

# Returns whether all stages passed.
end_report() {
  outcome="passed in $SECONDS s"
  ((failed == 0)) || outcome="$failed of $(wc -l <"$work/verdicts") stages FAILED"
  write_report || die "cannot write $report"
  echo "$outcome; the report is $report"
  ((failed == 0))
}

# note VERDICT NAME DETAIL
note() {
  [[ $1 != FAILED ]] || failed=$((failed + 1))
  printf '%-8s %-28s %s\n' "$@" | tee -a "$work/verdicts"
  write_report
}

# attempt NAME SECONDS COMMAND... leaves the output in $work/log and the report, and what went wrong, if anything, in
# $fault. Falling back to a slower kernel or to plain launches is a fault.
attempt() {
  local name=$1 limit=$2 start=$SECONDS status=0
  shift 2
  timeout --kill-after=$grace "$limit" "$@" >"$work/log" 2>&1 </dev/null &
  wait $! || status=$? # In the background, so that Ctrl-C ends this script at once, and the trap the stage.
  took=$((SECONDS - start))
  printf '\n== %s: %s\n' "$name" "$*" >>"$work/logs"
  awk -v most=$most_log_lines 'NR <= most { print } END { if (NR > most) print "... line " NR ": " $0 }' \
    "$work/log" >>"$work/logs"
  if ((status == 0)); then
    fault=$(grep -m 1 -E 'warning: .*(slower|CUDA graphs)' "$work/log")
  elif ((took >= limit)); then
    fault="not finished within $limit s"
  else
    fault="status $status: $(tail -n 1 "$work/log")"
  fi
}

# conclude NAME DETAIL notes the last attempt, and returns whether it passed.
conclude() {
  if [[ -z $fault ]]; then note ok "$1" "$2"; else note FAILED "$1" "$2; $fault"; fi
  [[ -z $fault ]]
}

# stage NAME SECONDS COMMAND... returns whether the command passed.
stage() {
  attempt "$@"
  conclude "$1" "$took s"
}

# from_benchmarks FUNCTION ARGUMENT... calls one of benchmarks/common.sh, which sets traps of its own.
from_benchmarks() (
  # shellcheck source=/dev/null
  source "$root/benchmarks/common.sh" && "$@"
)

# numbers KEY FILE prints each value of a numeric JSON key, and nothing if there is no such file.
numbers() { from_benchmarks numbers "$@" 2>/dev/null; }
