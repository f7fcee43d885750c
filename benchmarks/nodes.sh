#!/usr/bin/env bash
# Trains configs/tiny.yaml on several hosts that are network namespaces of this machine, under Open MPI's mpirun. It
# prints Markdown tables of the bytes between the hosts, and of the loss beside one host's.
#
#     benchmarks/nodes.sh [bytes] [loss]    (all by default)
#
# It needs iproute2, and root (CAP_SYS_ADMIN and CAP_NET_ADMIN). Its devices exist only in its own namespaces, which it
# removes.
set -euo pipefail
# shellcheck source=benchmarks/common.sh
source "$(dirname "$(readlink -f "$0")")/common.sh"
if ((EUID != 0)); then
  echo 'this needs root, to make network namespaces' >&2
  exit 2
fi
net=fp8train-$$
subnet=10.77.0
namespaces=()

clean_up() {
  local namespace
  for namespace in "${namespaces[@]}"; do ip netns delete "$namespace"; done
  rm -rf "$scratch"
}
trap clean_up EXIT

add_namespace() {
  ip netns add "$net-$1"
  namespaces+=("$net-$1")
  ip -n "$net-$1" link set lo up
}

# Each host has a veth pair to a bridge, beside which mpirun runs.
add_namespace switch
ip -n "$net-switch" link add name bridge0 type bridge
ip -n "$net-switch" address add "$subnet.254/24" dev bridge0
ip -n "$net-switch" link set bridge0 up
for host in 1 2 3 4; do
  add_namespace "host$host"
  ip -n "$net-switch" link add name "port$host" type veth peer name eth0 netns "$net-host$host"
  ip -n "$net-switch" link set "port$host" master bridge0 up
  ip -n "$net-host$host" address add "$subnet.$host/24" dev eth0
  ip -n "$net-host$host" link set eth0 up
done

# In place of ssh. The names host2 and host2-1 both lead to the second host, where MPI takes them for two nodes.
cat >"$scratch/agent" <<EOF
#!/bin/sh
name=\$1
shift
exec ip netns exec "$net-\${name%-*}" unshare --uts sh -c "hostname \$name; \$*"
EOF
chmod +x "$scratch/agent"

# on_hosts MAPPING HOSTS [--KEY VALUE]... takes mpirun's --map-by and --host, and trains into $scratch/run.
on_hosts() {
  local ranks
  ranks=$(awk -v RS=, -F: '{ranks += $2} END {print ranks}' <<<"$2")
  ip netns exec "$net-switch" mpirun --allow-run-as-root --bind-to none --map-by "$1" --host "$2" -np "$ranks" \
    --mca plm_rsh_agent "$scratch/agent" --mca plm_rsh_no_tree_spawn 1 --mca if_base_do_not_resolve 1 \
    --mca pml ob1 --mca btl self,vader,tcp --mca btl_vader_single_copy_mechanism none --mca mpi_yield_when_idle 1 \
    "$program" --config "$here/../configs/tiny.yaml" --output_dir "$scratch/run" --device cpu --threads 1 \
    --save_steps 0 "${@:3}" >"$scratch/log" 2>&1 </dev/null || {
    cat "$scratch/log" >&2
    return 1
  }
}

# host_list RANKS... has that many ranks on each host.
host_list() {
  local host
  for ((host = 1; host <= $#; ++host)); do echo "host$host:${!host}"; done | paste -sd,
}

# The same, but MPI sees a node for each rank, so each sends straight to every other.
flat_host_list() {
  local host rank
  for ((host = 1; host <= $#; ++host)); do
    for ((rank = 0; rank < ${!host}; ++rank)); do echo "host$host-$rank:1"; done
  done | paste -sd,
}

# All that the hosts have sent so far, with the headers.
bytes_sent() {
  ip netns exec "$net-switch" sh -c 'cat /sys/class/net/port*/statistics/rx_bytes' |
    awk '{sum += $1} END {printf "%.0f\n", sum}'
}

# bytes_of_job takes the arguments of on_hosts.
bytes_of_job() {
  local before
  before=$(bytes_sent)
  on_hosts "$@" --per_device_train_batch_size 2 --max_steps 40 --warmup_steps 0 || return
  echo $(($(bytes_sent) - before))
}

# bytes_row MAPPING STAGE RANKS...
bytes_row() {
  local flat nested
  flat=$(bytes_of_job slot "$(flat_host_list "${@:3}")" --zero_stage "$2")
  nested=$(bytes_of_job "$1" "$(host_list "${@:3}")" --zero_stage "$2")
  awk -v ranks="${*:3}" -v mapping="$1" -v stage="$2" -v flat="$flat" -v nested="$nested" 'BEGIN {
    gsub(/ /, " + ", ranks)
    printf "| %s%s | %d | %.0f | %.0f | %.2f |\n", ranks, mapping == "node" ? ", round-robin" : "", stage, flat / 1e6,
      nested / 1e6, flat / nested
  }'
}

bytes() {
  local stage
  echo '| Ranks on each host | Stage | Flat, MB | By node, MB | Ratio |'
  echo '|---|---|---|---|---|'
  bytes_row slot 2 2 2
  for stage in 0 1 2 3; do bytes_row slot "$stage" 4 4; done
  bytes_row node 2 4 4
  bytes_row slot 2 2 2 2 2
  bytes_row slot 2 5 3
}

# The whole of the config's training, with its batch of 16 spread over four ranks.
loss() {
  local seed layout
  echo '| Seed | Ranks on each host | Loss, steps 1–50 | 51–100 | 151–200 | 351–400 | Validation loss at the end |'
  echo '|---|---|---|---|---|---|---|'
  for seed in 1 2 3; do
    for layout in 4 '2 2'; do
      # shellcheck disable=SC2086 # A word for each host.
      on_hosts slot "$(host_list $layout)" --zero_stage 2 --per_device_train_batch_size 4 --seed "$seed" \
        --logging_steps 1
      printf '| %s | %s |' "$seed" "${layout// / + }"
      numbers loss "$scratch/run/metrics.jsonl" |
        awk '{sum += $1} NR ~ /^(50|100|200|400)$/ {printf " %.4f |", sum / 50} NR % 50 == 0 {sum = 0}'
      numbers eval_loss "$scratch/run/metrics.jsonl" | awk 'END {printf " %.4f |\n", $1}'
    done
  done
}

tables=(bytes loss)
print_tables "$@"
